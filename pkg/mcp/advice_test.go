package mcp

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sbx/pkg/api"
)

// sourceTexts gives every string in the code that can fail a call, and those among them that are the causes of refusals.
func sourceTexts(t *testing.T, dirs ...string) (all, refusals []string) {
	text := func(n ast.Node) (string, bool) {
		literal, ok := n.(*ast.BasicLit)
		if !ok || literal.Kind != token.STRING {
			return "", false
		}
		value, err := strconv.Unquote(literal.Value)
		return value, err == nil
	}
	visit := func(n ast.Node) bool {
		if value, ok := text(n); ok {
			all = append(all, value)
		} else if call, ok := n.(*ast.CallExpr); ok && len(call.Args) > 1 {
			code, _ := call.Args[0].(*ast.SelectorExpr)
			if cause, ok := text(call.Args[1]); ok && code != nil && code.Sel.Name == "Invalid" {
				refusals = append(refusals, cause)
			}
		}
		return true
	}
	for _, dir := range dirs {
		must(t, filepath.WalkDir(filepath.Join("../..", dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, "mcp/advice.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, visit)
			}
			return err
		}))
	}
	return all, refusals
}

func TestNoErrorAdvisesWhatOnlyAPersonCanDo(t *testing.T) {
	ofTheCLI := regexp.MustCompile("`sbx |: sbx [a-z]|(^|[ `])--[a-z]|SBX_[A-Z]")
	all, refusals := sourceTexts(t, "workspace", "snapshot", "gitsync", "templates", "internal", "pkg", "cmd/sbx/internal/daemon")
	var logged string
	s := &server{Options: Options{Log: func(p api.Progress) { logged = p.Notice }}}
	hints := slices.DeleteFunc(slices.Clone(all), func(text string) bool { return !ofTheCLI.MatchString(text) })
	if len(hints) < 100 || len(refusals) < 100 {
		t.Fatalf("only %d hints and %d refusals were found", len(hints), len(refusals))
	}
	for _, hint := range hints {
		logged = ""
		said := s.explain("exec", &api.Error{Code: "conflict", Message: "cause", Hint: hint}).Error()
		if ofTheCLI.MatchString(said) || !strings.HasPrefix(said, "cause\nnext: ") || strings.Contains(said, "server's log") != strings.Contains(logged, hint) {
			t.Errorf("%q became %q, and the log has %q", hint, said, logged)
		}
	}
	for _, cause := range refusals {
		if said := s.explain("exec", &api.Error{Code: "invalid", Message: cause}).Error(); ofTheCLI.MatchString(said) {
			t.Errorf("%q became %q", cause, said)
		}
	}
	for _, a := range advice {
		if !slices.ContainsFunc(all, func(text string) bool { return strings.Contains(text, a.mark) }) {
			t.Errorf("no hint has %q any more; give pkg/mcp/advice.go its new wording", a.mark)
		}
	}
	own, _ := sourceTexts(t, "pkg/mcp")
	for _, text := range own {
		if ofTheCLI.MatchString(text) && !strings.Contains(text, "git clone") {
			t.Errorf("the server itself says %q", text)
		}
	}
}

func TestAdviceNamesToolsThatExist(t *testing.T) {
	tools, err := connect(t, Options{}).session.ListTools(t.Context(), nil)
	must(t, err)
	known := map[string]bool{"it": true, "boots": true, "shows": true, "alone": true}
	for _, tool := range tools.Tools {
		known[tool.Name] = true
	}
	texts, _ := sourceTexts(t, "pkg/mcp")
	for _, a := range advice {
		texts = append(texts, a.instead)
	}
	named := regexp.MustCompile(`\bcall (\w+)|\b(\w+_(?:jobs?|files?|code|snapshot))\b[^,"]`)
	for _, found := range named.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		if name := found[1] + found[2]; !known[name] {
			t.Errorf("%q names no tool", found[0])
		}
	}
}

func TestAGuestsOwnWordsStayInACause(t *testing.T) {
	for _, e := range []*api.Error{
		{Code: "unavailable", Message: "postCreateCommand failed: npm ci --offline"},
		{Code: "invalid", Message: `"a --b" cannot name a workspace`},
		{Code: "invalid", Message: "it failed:\nusage: x --y"},
	} {
		if got := reword(e).Message; got != e.Message {
			t.Errorf("%q became %q", e.Message, got)
		}
	}
}
