package tools

import (
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"
)

func detect(files map[string]string) (tools, complaints string) {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	found, said := Detect(tree)
	for _, t := range found {
		tools += " " + t.String()
	}
	return strings.TrimSpace(tools), strings.Join(said, "\n")
}

var samples = []struct{ file, text, want string }{
	{".python-version", "# ours\n3.14\n\ncpython-3.12.4\nsystem\n", "python@3.14 python@3.12.4"},
	{"pyproject.toml", "[tool.x]\nrequires-python = '2'\n[project]\nrequires-python = \">=3.10, <4.0\" # why\n", "python@>=3.10,<4.0"},
	{"pyproject.toml", "[tool.ruff]\n", ""},
	{".nvmrc", "# nvm\nkey=value\nv22.3.0 # pinned\n", "node@22.3.0"},
	{".nvmrc", "lts/jod", "node@22"},
	{".nvmrc", "node\n", "node"},
	{".node-version", ">= 20\n", "node@>=20"},
	{".tool-versions", "nodejs 22.1.0 20.0.0\ngolang\t1.25.3 # x\njava temurin-21.0.2+13.0.LTS\nruby system\nuv latest\n", "node@22.1.0 go@1.25.3 java@21 uv"},
	{".tool-versions", "java graalvm-22.3.1+java17\nnodejs lts-iron\n", "java@17 node@20"},
	{".node-version", "20.x.x\n", "node@20"},
	{"go.mod", "module x\n\ngo 1.22.3 // least\nrequire (\n\tgo.test/x v1.0.0\n)\n", "go@1.22"},
	{"go.mod", "module x\ngo 1.22\ntoolchain go1.25rc1\n", "go@1.25"},
	{"go.mod", "module x\ngo 1.24\ntoolchain default\n", "go@1.24"},
	{"rust-toolchain.toml", "[toolchain]\nchannel = \"1.85.0\"\ncomponents = [\"clippy\"]\n", "rust@1.85.0"},
	{"rust-toolchain.toml", "[toolchain]\n", "rust"},
	{"rust-toolchain", "stable\n", "rust"},
}

func TestVersionFilesAsPeopleSaveThem(t *testing.T) {
	for _, s := range samples {
		for _, text := range []string{s.text, "\ufeff" + strings.ReplaceAll(s.text, "\n", "\r\n")} {
			if got, complaints := detect(map[string]string{s.file: text}); got != s.want || complaints != "" {
				t.Errorf("%s with %q gives %q, %s; want %q", s.file, text, got, complaints, s.want)
			}
		}
	}
}

func TestTheFirstFileToNameAToolWins(t *testing.T) {
	got, _ := detect(map[string]string{
		".python-version": "3.14", ".tool-versions": "python 3.9\nuv 0.9", "backend/pyproject.toml": "project.requires-python = '>=3.8'",
		"frontend/.nvmrc": "22", "web/.nvmrc": "18", "vendor/go.mod": "go 1.20", "a/b/rust-toolchain": "1.80",
	})
	if want := "python@3.14 uv@0.9 node@22"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatCannotBeUsedIsNamedAndPassedOver(t *testing.T) {
	got, complaints := detect(map[string]string{
		".python-version": "my-venv", "pyproject.toml": "\n[project", "rust-toolchain.toml": "toolchain.channel = 'nightly'",
		".nvmrc": "2\x002", ".tool-versions": "go ref:abc\njq\nuv 0.9",
	})
	for _, want := range []string{`.python-version: "my-venv"`, "pyproject.toml: toml: line 2", `rust-toolchain.toml: "nightly"`, ".nvmrc: it is not UTF-8", `"ref:abc"`, "version of jq"} {
		if !strings.Contains(complaints, want) || got != "uv@0.9" {
			t.Errorf("got %s, and want %s in:\n%s", got, want, complaints)
		}
	}
}

func TestAnyVersionFileGivesOnlyToolsThatParse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.SampledFrom(samples).Draw(t, "sample")
		at := rapid.IntRange(0, len(s.text)).Draw(t, "at")
		text := s.text[:at] + rapid.StringN(0, 4, -1).Draw(t, "damage") + s.text[rapid.IntRange(at, len(s.text)).Draw(t, "to"):]
		got, _ := detect(map[string]string{s.file: text})
		for _, name := range strings.Fields(got) {
			if tool, err := Parse(name); err != nil || tool.String() != name {
				t.Fatalf("%q gives %q: %v", text, name, err)
			}
		}
	})
}
