package tools

import (
	"errors"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/templates/internal/rootfs"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"python@3.14":            "python 3.14.*",
		" Python@v3.12.x ":       "python 3.12.*",
		"python@>=3.10, <3.13":   "python >=3.10,<3.13",
		"python@~=3.11,!=3.12.*": "python ~=3.11,!=3.12.*",
		"uv":                     "uv *",
		"rust@stable":            "rust *",
		"nodejs@22":              "nodejs 22.*",
		"node@lts/iron":          "nodejs 20.*",
		"node@lts/*":             "nodejs 24.*",
		"java@1.8":               "openjdk 8.*",
		"golang@latest":          "go *",
	} {
		if tool, err := Parse(text); err != nil || tool.condaName()+" "+tool.condaVersion() != want {
			t.Errorf("%q gives %+v, %v; want %s", text, tool, err, want)
		}
	}
	for _, text := range []string{"", "@3", "python@", "python 3", "../x", "other::python", "python@3/../..", "python@3[url=x]", "rust@nightly", "python@>=", "python@>=3,", "-x"} {
		if tool, err := Parse(text); !problem.Is(err, problem.Invalid) {
			t.Errorf("%q gives %+v, %v", text, tool, err)
		}
	}
}

func TestWhatParsesStaysInItsDirectoryAndParsesAgain(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"3", "14", ".", "..", "/", ":", "*", "x", "v", ">=", "<", "==", ",", " ", "\n", "lts", "@", "[", "é"})
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"node@", "java@", "uv", "a"}).Draw(t, "name")
		tool, err := Parse(name + strings.Join(rapid.SliceOfN(pieces, 0, 5).Draw(t, "rest"), ""))
		if err != nil {
			return
		}
		if again, err := Parse(tool.String()); again != tool || path.Dir(tool.dir()) != root || strings.ContainsAny(tool.dir(), ": \n*") {
			t.Fatalf("%+v is in %q, and parses again as %+v, %v", tool, tool.dir(), again, err)
		}
	})
}

func TestNearest(t *testing.T) {
	versions := strings.Fields("3.9.1 3.10.0 3.10.12 3.11.2 3.12.0 3.12.3 3.13.1 3.14.0rc1 2.7.15")
	for wanted, want := range map[string]string{
		"3.99": "3.11 3.12 3.13", "4": "2 3", "1.0": "2.7 3.9 3.10", ">=3.14": "3.11 3.12 3.13",
		"3.12.1": "3.10.12 3.11.2 3.12.0 3.12.3 3.13.1",
	} {
		if got := strings.Join(nearest(wanted, versions), " "); got != want {
			t.Errorf("near %s are %s, want %s", wanted, got, want)
		}
	}
}

func TestToolsComeBeforeTheImageAndAfterTheProject(t *testing.T) {
	tools := []Tool{{Name: "python", Version: "3.14"}, {Name: "go"}, {Name: "java", Version: "21"}, {Name: "java", Version: "17"}}
	env := envvar.Map(Environment([]string{"PATH=/app/.venv/bin:/usr/bin:/bin:/last", "GOROOT=/usr/local/go", "A=b"}, "/usr/bin:/bin", "/home/me", tools))
	got := strings.Split(strings.ReplaceAll(env["PATH"], root+"/", ""), ":")
	want := strings.Fields(`/app/.venv/bin python-3.14/bin go-latest/programs java-21/programs java-17/programs /home/me/go/bin
		/usr/bin /bin /last go-latest/bin java-21/bin java-17/bin`)
	if !slices.Equal(got, want) || env["JAVA_HOME"] != root+"/java-21/lib/jvm" || env["GOROOT"] != "" || env["A"] != "b" {
		t.Errorf("got %q", env)
	}
	if got := ImagePath(Environment(nil, envvar.DefaultPath, "", tools[:1])); got != root+"/python-3.14/bin:"+envvar.DefaultPath {
		t.Errorf("an image with no PATH gets %q", got)
	}
}

func TestOnlyASudoThatAllowsEverythingGetsTheTools(t *testing.T) {
	for rules, want := range map[string]bool{"dev ALL=(ALL:ALL) NOPASSWD: ALL\n": true, "dev ALL=(root) NOPASSWD: /usr/local/bin/firewall\n": false} {
		image, tree, archive := rootfs.New(), rootfs.New(), t.TempDir()+"/root.tar"
		t.Cleanup(tree.Close)
		err := errors.Join(image.Put("/etc/sudoers.d/sbx", rootfs.NewText(0o440, []byte(rules))), image.Write(t.Context(), archive, ""),
			tree.Apply(t.Context(), archive), ExtendSudo(tree, []Tool{{Name: "uv"}}))
		if _, added, _ := tree.Resolve("/etc/sudoers.d/sbx-tools", false); (added != nil) != want || err != nil {
			t.Errorf("%q gives %v, %v", rules, added, err)
		}
	}
}

func TestAFailureShowsNoCredential(t *testing.T) {
	const channel = "https://me:hunter2@mirror.test/t/abc123/conda-forge"
	err := outcome{Failure: "cannot get " + channel + "/noarch: hunter2 is wrong\x1b[2J"}.explain(Tool{Name: "uv"}, channel, "2.34")
	if text := err.Error(); !strings.Contains(text, "mirror.test") || strings.Contains(text, "hunter2") || strings.Contains(text, "abc123") || strings.Contains(text, "\x1b") {
		t.Errorf("got %q", text)
	}
}
