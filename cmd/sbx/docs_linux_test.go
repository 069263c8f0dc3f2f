package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/units"
	"sbx/internal/state/netpolicy"
)

// These tests read every page and need no guest. e2e/docs_test.go runs the examples.

const sourceRoot = "../.."

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```|^    [^\n]*")
	codeSpan  = regexp.MustCompile("`([^`]+)`")
	comment   = regexp.MustCompile(`(?m)(^|\s)#.*`)
	sbxCall   = regexp.MustCompile(`(?m)(?:^|[ (])sbx `)
	shellWord = regexp.MustCompile(`^ *((?:'[^']*'|"(?:\$\([^)]*\)|[^"])*"|[^\s'"|&;<>()])+)`)
	// A placeholder stands for what the reader or the shell fills in.
	placeholder = regexp.MustCompile(`^[A-Z][A-Z_:@=\[\].]*$|\$`)
)

// A page is a Markdown file, taken apart.
type page struct {
	path, prose   string
	blocks, spans []string
}

func readPage(path string) (page, error) {
	text, err := os.ReadFile(filepath.Join(sourceRoot, path))
	p := page{path: path, prose: codeBlock.ReplaceAllString(string(text), ""), blocks: codeBlock.FindAllString(string(text), -1)}
	for _, span := range codeSpan.FindAllStringSubmatch(p.prose, -1) {
		p.spans = append(p.spans, strings.Join(strings.Fields(span[1]), " "))
	}
	return p, err
}

func allPages(t *testing.T) (pages []page) {
	t.Helper()
	paths, _ := fs.Glob(os.DirFS(sourceRoot), "*.md")
	err := fs.WalkDir(os.DirFS(sourceRoot), "docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			paths = append(paths, path)
		}
		return err
	})
	for _, path := range paths {
		p, readErr := readPage(path)
		pages, err = append(pages, p), errors.Join(err, readErr)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// shellWords gives the words of the first command in text, without their quotes.
func shellWords(text string) (words []string) {
	for word := shellWord.FindStringSubmatch(text); word != nil; word = shellWord.FindStringSubmatch(text) {
		words = append(words, strings.NewReplacer(`'`, "", `"`, "").Replace(word[1]))
		text = text[len(word[0]):]
	}
	return words
}

// sbxCalls gives the arguments of each sbx command in a script.
func sbxCalls(script string) (calls [][]string) {
	script = strings.ReplaceAll(comment.ReplaceAllString(script, ""), "\\\n", " ")
	// To these programs, sbx is the name of a namespace or a release.
	script = regexp.MustCompile(`\b(kubectl|helm) [^|;&\n]*`).ReplaceAllString(script, "")
	for _, at := range sbxCall.FindAllStringIndex(script, -1) {
		// To these, sbx is a namespace or a release.
		command := strings.TrimSpace(script[strings.LastIndexAny(script[:at[1]], "\n;|&(")+1 : at[1]])
		if !strings.HasPrefix(command, "kubectl ") && !strings.HasPrefix(command, "helm ") {
			calls = append(calls, shellWords(script[at[1]:]))
		}
	}
	return calls
}

// checkCall takes a command line as far as it can go without a daemon. One in a sentence need not be whole.
func checkCall(args []string, whole bool) error {
	if len(args) > 0 && placeholder.MatchString(args[0]) {
		return nil
	}
	cmd, rest, err := newApp().root().Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	err = cmd.Flags().ParseAll(rest, func(flag *pflag.Flag, value string) error {
		return cmp.Or(cmd.Flags().Set(flag.Name, value), checkValue(flag, value))
	})
	var noValue *pflag.ValueRequiredError
	if !whole && errors.As(err, &noValue) {
		return nil
	}
	if err == nil && (whole || cmd.HasSubCommands() && cmd.Flags().NArg() > 0) {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	return err
}

// checkValue gives a flag's value to the parser that the command uses.
func checkValue(flag *pflag.Flag, value string) (err error) {
	// What the last three name is on the reader's machine.
	if flag.Value.Type() == "bool" || placeholder.MatchString(value) || slices.Contains([]string{"env-file", "image", "repo"}, flag.Name) {
		return nil
	}
	switch flag.Name {
	case "count", "parallel", "max-workspaces":
		_, err = parseCount(value)
	case "size":
		_, err = parseRoom(value)
	case "timeout":
		_, err = parseTimeout(value)
	case "expires", "extend":
		_, err = units.ParseDuration(value)
	case "driver":
		if !slices.Contains([]string{"auto", "firecracker", "qemu", "gvisor"}, value) {
			err = fmt.Errorf("there is no driver named %q", value)
		}
	default:
		err = checkCreateValue(flag.Name, value)
	}
	return err
}

// checkCreateValue covers the flags of create, which other commands share.
func checkCreateValue(name, value string) error {
	var options createOptions
	options.register(pflag.NewFlagSet("create", pflag.ContinueOnError))
	if options.flags.Lookup(name) == nil {
		return nil
	}
	if err := options.flags.Set(name, value); err != nil {
		return err
	}
	req, err := options.request()
	if err == nil {
		_, err = netpolicy.Parse(req.Egress)
	}
	return err
}

// checkLoneFlag checks a flag that a sentence names without its command.
func checkLoneFlag(words []string) error {
	var found *pflag.Flag
	eachCommand(newApp().root(), func(cmd *cobra.Command) { found = cmp.Or(found, cmd.Flags().Lookup(words[0][2:])) })
	switch {
	case found == nil:
		return errors.New("no command has this flag")
	case len(words) > 1:
		return checkValue(found, words[1])
	}
	return nil
}

// foreignFlags belong to Docker, to Dockerfiles and to git.
var foreignFlags = []string{"--checksum", "--chmod", "--chown", "--device", "--exclude", "--init", "--link", "--mount", "--parents", "--security", "--strict", "--unpack"}

// commandMistakes gives what sbx would refuse on a page.
func commandMistakes(p page) (mistakes []error) {
	note := func(words []string, err error) {
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %q: %w", p.path, strings.Join(words, " "), err))
		}
	}
	for _, block := range p.blocks {
		for _, args := range sbxCalls(block) {
			note(args, checkCall(args, true))
		}
	}
	for _, span := range p.spans {
		for _, args := range sbxCalls(span) {
			note(args, checkCall(args, false))
		}
		if words := shellWords(span); strings.HasPrefix(span, "--") && span != "--" && !slices.Contains(foreignFlags, words[0]) {
			note(words, checkLoneFlag(words))
		}
	}
	return mistakes
}

func withoutSettings(t *testing.T) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "SBX_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
}

func TestTheManualsCommandsAreAccepted(t *testing.T) {
	withoutSettings(t)
	for _, p := range allPages(t) {
		for _, mistake := range commandMistakes(p) {
			t.Error(mistake)
		}
	}
}

func TestAMistakeInTheManualIsFound(t *testing.T) {
	withoutSettings(t)
	for _, block := range []string{
		"sbx crate api", "sbx fork", "sbx fork api --cuont 3", "sbx fork api --count none", "sbx git pul api",
		"sbx ls && sbx create --isolation container", "x=$(sbx create \\\n --memory 4)", "sbx egress api --allow 'a b/c'",
	} {
		if commandMistakes(page{blocks: []string{block}}) == nil {
			t.Errorf("the example %q passed", block)
		}
	}
	for _, span := range []string{"sbx template list-all", "sbx ttl NAME --idle soon", "--isolation container", "--no-such-flag"} {
		if commandMistakes(page{spans: []string{span}}) == nil {
			t.Errorf("the mention %q passed", span)
		}
	}
}

func anchors(p page) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(p.prose, -1) {
		all = append(all, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestTheManualsLinksResolve(t *testing.T) {
	pages, inReadme := allPages(t), map[string]bool{"README.md": true}
	for _, p := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(p.prose, -1) {
			path := filepath.Join(filepath.Dir(p.path), cmp.Or(link[1], filepath.Base(p.path)))
			inReadme[path] = inReadme[path] || p.path == "README.md"
			if target, err := readPage(path); err != nil {
				t.Errorf("%s: %v", p.path, err)
			} else if link[2] != "" && !slices.Contains(anchors(target), link[2]) {
				t.Errorf("%s: %s has no heading #%s", p.path, path, link[2])
			}
		}
	}
	for _, p := range pages {
		if !inReadme[p.path] {
			t.Errorf("README.md does not link to %s", p.path)
		}
	}
}

// goSources gives the text of each Go file, by its path from the root.
func goSources(t *testing.T) map[string]string {
	t.Helper()
	sources := map[string]string{}
	err := fs.WalkDir(os.DirFS(sourceRoot), ".", func(path string, e fs.DirEntry, err error) error {
		if path == "bin" && e.IsDir() {
			return fs.SkipDir
		}
		if err == nil && filepath.Ext(path) == ".go" {
			var text []byte
			text, err = os.ReadFile(filepath.Join(sourceRoot, path))
			sources[path] = string(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

// A page names code as `dir/file.go`, as `TestName`, or as `function` in `dir/file.go`.
func TestTheManualAndTheCodeNameEachOtherRightly(t *testing.T) {
	sources := goSources(t)
	exists := func(where, path string) {
		if found, _ := filepath.Glob(filepath.Join(sourceRoot, path)); found == nil {
			t.Errorf("%s names %s, which does not exist", where, path)
		}
	}
	var everything strings.Builder
	for path, text := range sources {
		everything.WriteString(text)
		for _, named := range regexp.MustCompile(`docs/[a-z/-]+\.md`).FindAllString(text, -1) {
			exists(path, named)
		}
	}
	declares := func(text, name string) bool {
		return strings.Contains(text, "func "+name+"(") || strings.Contains(text, ") "+name+"(")
	}
	sourcePath := regexp.MustCompile(`^(cmd|completions|docs|e2e|gitsync|internal|packaging|pkg|scripts|snapshot|sshgw|templates|workspace)/[\w./*-]+$`)
	testName := regexp.MustCompile(`^(Test|Fuzz)[A-Z]\w+$`)
	function := regexp.MustCompile("`(?:\\w+\\.)?(\\w+)`\\s+in\\s+`([^`]+\\.go)`")
	for _, p := range allPages(t) {
		for _, span := range p.spans {
			if sourcePath.MatchString(span) {
				exists(p.path, span)
			} else if testName.MatchString(span) && !declares(everything.String(), span) {
				t.Errorf("%s names %s, which does not exist", p.path, span)
			}
		}
		for _, named := range function.FindAllStringSubmatch(p.prose, -1) {
			if !declares(sources[named[2]], named[1]) {
				t.Errorf("%s: %s has no function %s", p.path, named[2], named[1])
			}
		}
	}
}

func TestTheReferenceHasEverySettingAndCommand(t *testing.T) {
	settings, settingsErr := readPage("docs/reference/settings.md")
	commands, commandsErr := readPage("docs/reference/commands.md")
	if err := errors.Join(settingsErr, commandsErr); err != nil {
		t.Fatal(err)
	}
	for _, key := range config.AllKeys() {
		if !strings.Contains(settings.prose, "\n| `"+key+"` |") {
			t.Errorf("%s has no row for %s", settings.path, key)
		}
	}
	for _, cmd := range newApp().root().Commands() {
		if !cmd.Hidden && !regexp.MustCompile("`sbx "+cmd.Name()+"[ `]").MatchString(commands.prose) {
			t.Errorf("%s lacks `%s`", commands.path, cmd.CommandPath())
		}
	}
}
