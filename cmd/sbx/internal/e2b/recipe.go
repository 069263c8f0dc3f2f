package e2b

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
)

const (
	dockerfileName = "template"
	maxSteps       = 1000
	// These name what comes before and after the numbered steps.
	firstStep, lastStep = "base", "finalize"

	defaultUser, defaultHome = "user", "/home/user"
)

// provision gives any image the user and the programs that the SDKs count on.
//
//go:embed provision.sh
var provision string

// A recipe is a build as an SDK describes it.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       map[string]json.RawMessage
	Force                   bool
	Steps                   []step
	StartCmd, ReadyCmd      string
}

type step struct {
	Type      string
	Args      []string
	FilesHash string
	Force     bool
	// The SDK has acted on these.
	ForceUpload, ResolveSymlinks, Gzip bool
}

func (s step) title() string {
	words := s.Args
	switch {
	case s.Type == "ENV":
		return s.Type // the values may be secrets
	case s.Type == "RUN" && len(words) > 1 && words[1] != "":
		words = []string{"(as " + words[1] + ")", words[0]}
	case s.Type == "COPY":
		words = words[:min(len(words), 2)]
	}
	return fmt.Sprintf("%.20s %.200s", s.Type, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}

func stepName(index int) string { return strconv.Itoa(index + 1) }

// A start is what a recipe's FROM names. It has a user unless it has yet to be provisioned.
type start struct{ from, user string }

func (s *Server) startOf(ctx context.Context, r recipe) (start, error) {
	image, _, _ := strings.Cut(strings.TrimPrefix(r.FromImage, "docker.io/"), ":")
	switch {
	case r.FromImageRegistry != nil:
		return start{}, unsupported("a registry's credentials in a build").Next("log in to that registry on the host, whose credentials sbx uses")
	case (r.FromImage == "") == (r.FromTemplate == ""):
		return start{}, invalid("a build starts from either an image or a template")
	case image == "e2bdev/base":
		return start{"sbx/" + baseTemplate, defaultUser}, nil
	case image == "e2bdev/code-interpreter":
		return start{"sbx/code-interpreter-v1", defaultUser}, nil
	case r.FromImage == baseAlias || strings.HasPrefix(r.FromImage, "sbx/"):
		return start{from: "docker.io/" + r.FromImage}, nil // a Dockerfile would take it for a template
	case r.FromImage != "" && !isWord(r.FromImage):
		return start{}, invalid("%.200q cannot name an image", r.FromImage)
	case r.FromImage != "":
		return start{from: r.FromImage}, nil
	}
	parent, err := s.resolve(r.FromTemplate)
	switch b := parent.build; {
	case err != nil:
		return start{}, err
	case b.Snapshot != "":
		return start{}, unsupported("a build that starts from a snapshot").Next("start from a template or an image")
	case slices.Contains([]string{baseTemplate, "code-interpreter-v1", "code-interpreter-full", "desktop"}, b.Template):
		return start{"sbx/" + b.Template, defaultUser}, nil
	default:
		_, err = s.ownTemplate(ctx, b.Template)
		return start{"sbx/" + b.Template, b.User}, err
	}
}

// isWord says that text means itself anywhere in a Dockerfile.
func isWord(text string) bool {
	return text != "" && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:/@+", r)
	})
}

// A dockerfile is a recipe in the form that sbx builds. Each line is one instruction.
type dockerfile struct {
	lines []string
	// steps has, for each line, the name of its step and how a log tells of that.
	steps []struct{ name, title string }
	args  map[string]string
	user  string

	name, title string
}

func (d *dockerfile) add(format string, args ...any) {
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
	d.steps = append(d.steps, struct{ name, title string }{d.name, d.title})
}

func (r recipe) translate(from start) (*dockerfile, error) {
	if len(r.Steps) > maxSteps {
		return nil, invalid("a build cannot have %d steps", len(r.Steps)).Next("use at most %d", maxSteps)
	}
	d := &dockerfile{args: map[string]string{}, user: cmp.Or(from.user, defaultUser), name: firstStep, title: "FROM " + cmp.Or(r.FromImage, r.FromTemplate)}
	d.add("FROM %s", from.from)
	if from.user == "" {
		d.add("USER root")
		d.add("RUN %s", array("/bin/sh", "-ec", provision))
		d.add("USER %s", defaultUser)
		d.add("WORKDIR %s", defaultHome)
	}
	firstForced := slices.IndexFunc(r.Steps, func(s step) bool { return s.Force })
	for i, s := range r.Steps {
		d.name, d.title = stepName(i), s.title()
		if i == firstForced && !r.Force {
			// Each later RUN has this in its key, so none of them is in the cache.
			d.add("ARG SBX_UNCACHED=%s", randomHex(8))
		}
		if err := d.addStep(s); err != nil {
			return nil, fmt.Errorf("step %s: %w", d.name, err)
		}
	}
	return d, nil
}

// loginShell runs $0 as E2B runs a step, but keeps the build's PATH in front, which a profile may replace.
const loginShell = `STEP_PATH=$PATH exec bash -l -c 'PATH=$STEP_PATH:$PATH; unset STEP_PATH; '"$0"`

func (d *dockerfile) addStep(s step) error {
	arg := func(i int) string { return append(s.Args[min(i, len(s.Args)):len(s.Args):len(s.Args)], "")[0] }
	var user string
	switch s.Type {
	case "RUN":
		user = arg(1)
	case "COPY":
		user = arg(2)
	case "USER":
		user = arg(0)
	}
	switch user = cmp.Or(user, d.user); {
	case arg(0) == "":
		return invalid("%.20s lacks its argument", s.Type)
	case !isWord(user):
		return invalid("%.100q cannot name a user", user)
	}
	switch s.Type {
	case "RUN":
		d.add("USER %s", user)
		d.add("RUN %s", array("/bin/sh", "-c", loginShell, arg(0)))
		d.add("USER %s", d.user)
	case "USER":
		d.user = user
		d.add("USER root")
		d.add("RUN %s", array("/bin/sh", "-c", `id "$0" >/dev/null 2>&1 || case $0 in *:* | [0-9]*) ;; *) useradd -m -s /bin/bash "$0" || adduser -D "$0" ;; esac`, user))
		d.add("USER %s", user)
	case "WORKDIR":
		d.add("WORKDIR %s", d.word(arg(0), false))
	case "ENV":
		for i := 0; i < len(s.Args); i += 2 {
			if !isWord(arg(i)) {
				return invalid("%.100q cannot name a variable", arg(i))
			}
			d.add("ENV %s=%s", arg(i), d.word(arg(i+1), true))
		}
	case "COPY":
		return d.addCopy(arg(0), arg(1), user, arg(3), s.FilesHash)
	default:
		return unsupported(fmt.Sprintf("the step %.20q", s.Type))
	}
	return nil
}

// addCopy reads the directory that has the step's name, and in it only what the SDK has matched.
func (d *dockerfile) addCopy(source, target, user, mode, hash string) error {
	options := "--chown=" + user
	if mode != "" {
		options += " --chmod=" + mode
	}
	switch {
	case target == "" || !isHash(hash):
		return invalid("COPY lacks its destination or its files")
	case strings.Trim(mode, "01234567") != "":
		return invalid("%.20q is not a mode", mode)
	}
	if at := strings.IndexAny(source, "*?[{"); at >= 0 {
		source, target = source[:strings.LastIndexByte(source[:at], '/')+1], strings.TrimSuffix(target, "/")+"/"
	}
	d.add("COPY %s %s", options, array(d.word(d.name+path.Clean("/"+source), false), d.word(target, false)))
	return nil
}

// word quotes text. With expand, $NAME in it stands for that variable. What does not fit on a line goes by a build argument.
func (d *dockerfile) word(text string, expand bool) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		name := "SBX_TEXT_" + strconv.Itoa(len(d.args))
		d.args[name] = text
		d.add("ARG %s", name)
		return "${" + name + "}"
	}
	if text = strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text); !expand {
		text = strings.ReplaceAll(text, "$", `\$`)
	}
	return `"` + text + `"`
}

func array(words ...string) string {
	text, _ := json.Marshal(words) // strings always can be
	return string(text)
}

// lineOf finds the line that a message of the builder begins with, and gives the rest of the message.
func (d *dockerfile) lineOf(message string) (at int, rest string, found bool) {
	place, rest, _ := strings.Cut(message, ": ")
	number, ours := strings.CutPrefix(place, dockerfileName+":")
	line, err := strconv.Atoi(number)
	return line - 1, rest, ours && err == nil && line >= 1 && line <= len(d.lines)
}

// retell puts the recipe's step in place of an instruction that its author never wrote.
func (d *dockerfile) retell(progress string) string {
	if at, _, found := d.lineOf(progress); found {
		return fmt.Sprintf("[%s] %s", d.steps[at].name, d.steps[at].title)
	}
	return progress
}

func (d *dockerfile) blame(p *problem.Error) *reason {
	at, rest, found := d.lineOf(p.Message)
	if !found {
		return &reason{explain(p), lastStep}
	}
	// The builder quotes the start of a command that has failed.
	quoted := fmt.Sprintf("%.70s", strings.Join(strings.Fields(d.lines[at]), " "))
	return &reason{d.retell(p.Message) + ": " + strings.TrimLeft(strings.TrimPrefix(rest, quoted), ": "), d.steps[at].name}
}
