package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"sbx/internal/base/problem"
)

func load(t *testing.T, text string) (Config, error) {
	path := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SBX_CONFIG", path)
	t.Setenv("SBX_TOOL", "")
	return Load()
}

func TestPersonalSettingsAndTools(t *testing.T) {
	c, err := load(t, "\ufeff"+strings.ReplaceAll(`tool = ["python@>=3.10, <3.13", "uv"]
[personal] # mine
dotfiles = "~/dot files"
packages = ["htop", "fzf"]
tools = "gh"
on-start = ["echo a b"]
shell = "zsh"
timezone = "host"
[personal.env]
EDITOR = "vi"
JOBS = 4
`, "\n", "\r\n"))
	want := Personal{
		Dotfiles: "~/dot files", Dir: filepath.Dir(c.path), Packages: []string{"htop", "fzf"}, Tools: []string{"gh"}, OnStart: []string{"echo a b"},
		Shell: "zsh", TimeZone: "host", Env: map[string]string{"EDITOR": "vi", "JOBS": "4"},
	}
	if err != nil || !reflect.DeepEqual(c.Personal, want) {
		t.Errorf("got %+v, %v", c.Personal, err)
	}
	if tools, _ := c.Lookup(Tool); !reflect.DeepEqual(strings.Fields(tools), []string{"python@>=3.10,<3.13", "uv"}) {
		t.Errorf("the tools are %q", tools)
	}
}

func TestSpacesPartToolsButNotRanges(t *testing.T) {
	for value, want := range map[string]string{
		`"auto uv"`:                       "auto uv",
		`"python@>=3.10, <3.13 node@22"`:  "python@>=3.10,<3.13 node@22",
		`["node@^20 || v22", "go@ 1.27"]`: "node@^20||v22 go@1.27",
		`["uv gh", "", "node @ lts"]`:     "uv gh node@lts",
	} {
		c, err := load(t, "tool = "+value)
		if tools, _ := c.Lookup(Tool); err != nil || strings.Join(strings.Fields(tools), " ") != want {
			t.Errorf("%s gives %q, %v", value, tools, err)
		}
	}
}

func TestMistakesInPersonalSettings(t *testing.T) {
	for text, want := range map[string]string{
		"personal = true":                "personal must be a table",
		"tool = [3.14]":                  "tool must be a list of strings",
		"shell = 'zsh'":                  "the table [personal]",
		"[personal]\nmemory = '4G'":      "move that line above [personal]",
		"[personal]\ntime-zone = 'UTC'":  "timezone, tools",
		"[personal]\nshell = ['zsh']":    "shell in [personal] must be a string",
		"[personal]\npackages = [1]":     "must be a list of strings",
		"[personal]\nenv = ['A=b']":      "must be a table of strings",
		"[personal.env]\nA = { b = 'c'}": "must be a table of strings",
	} {
		if _, err := load(t, text); !problem.Is(err, problem.Invalid) || !strings.Contains(err.Error()+problem.From(err).Hint, want) {
			t.Errorf("%q gives %v; want %s", text, err, want)
		}
	}
}
