package devcontainer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const commented = `// a line comment
{
	/* a block, with "quotes" and a // inside */
	"image": "example.com/app:1", // after a value
	"remoteEnv": {"URL": "https://example.com/a/*b*/", "COMMA": ",}",},
	"forwardPorts": [3000,],
} // with no line end`

func TestFilesAsEditorsSaveThem(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(commented)
	must(t, err)
	const want = `{"forwardPorts":[3000],"image":"example.com/app:1","remoteEnv":{"COMMA":",}","URL":"https://example.com/a/*b*/"},"workspaceFolder":"/workspaces/app"}`
	for name, text := range map[string]string{
		"plain": commented, "CRLF": strings.ReplaceAll(commented, "\n", "\r\n"), "BOM": "\ufeff" + commented, "UTF-16": wide,
	} {
		c := mustRead(t, repo(text))
		if got, _ := json.Marshal(c.Properties()); string(got) != want || len(c.Warnings()) > 0 {
			t.Errorf("%s: got %s, warnings %q", name, got, c.Warnings())
		}
	}
}

func TestBrokenFilesAreReportedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"image\": \"a\"\n\"name\": \"b\"}":                "line 3",
		"{\r\n/* a\r\nb */\r\n\"image\": 'a'}":                 "line 4",
		"{\n\"image\": \"a\" /* never closed":                  "line 2",
		"{\n\n\"image\": [\"a\"]}":                             "line 3: image must be a string",
		"{\"build\": {\n\"context\": \".\"}}":                  "line 1: build names no dockerfile",
		"{\n\"postCreateCommand\": {\n\"a\": {\"b\": \"c\"}}}": "line 3: postCreateCommand.a must be a string or an array",
		`{"postCreateCommand": 5}`:                             "must be a string, an array or an object",
		`{"forwardPorts": [1, 70000]}`:                         "forwardPorts[1] must be a port",
		`{"hostRequirements": {"memory": 8}}`:                  "must be a size",
		`{"hostRequirements": {"cpus": -1}}`:                   "whole number",
		`{"containerEnv": {"A=B": "c"}}`:                       "cannot name an environment variable",
		`{"remoteUser": "a\u0000"}`:                            "NUL",
		`{"workspaceFolder": "app"}`:                           "absolute",
		`{"userEnvProbe": "always"}`:                           "loginShell",
		`[]`:                                                   "must be an object",
		`null`:                                                 "must be an object",
		" \n":                                                  "is empty",
		"\xff{}":                                               "UTF-8",
		strings.Repeat("[", 100) + strings.Repeat("]", 100):    "nested",
		strings.Repeat("[", 1<<20):                             "brackets",
		strings.Repeat(" ", 2<<20):                             "over the limit",
		`{"workspaceFolder": "/` + strings.Repeat("a", 100_000) + `", "name": "` + strings.Repeat("${containerWorkspaceFolder}", 1000) + `"}`: "past the limit",
	} {
		_, err := Read(repo(text))
		wantProblem(t, err, usualPath, want)
	}
}

func TestAnyJSONIsReadOrRefused(t *testing.T) {
	keys := append(lifecycle(), strings.Fields(`image build dockerfile context args features mounts runArgs workspaceMount workspaceFolder
		remoteEnv containerEnv forwardPorts appPort hostRequirements cpus memory initializeCommand overrideFeatureInstallOrder target ./f`)...)
	words := []string{"", "a", "/a", "..", "-v", "-e", "-p", "--env-file", ":", "1:2", "${localEnv:}", "${containerEnv:A}", "${", "type=bind,target=/a"}
	var value func(depth int) *rapid.Generator[any]
	value = func(depth int) *rapid.Generator[any] {
		choices := []*rapid.Generator[any]{rapid.SampledFrom(words).AsAny(), rapid.SampledFrom([]any{nil, true, false, 0, 3000, 1.5})}
		if depth > 0 {
			inner := value(depth - 1)
			choices = append(choices, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(rapid.SampledFrom(keys), inner, 0, 3).AsAny())
		}
		return rapid.OneOf(choices...)
	}
	files, b := rapid.MapOfN(rapid.SampledFrom(keys), value(2), 0, 2), newBench(t)
	rapid.Check(t, func(rt *rapid.T) {
		text, _ := json.MarshalIndent(files.Draw(rt, "file"), "", " ")
		c, err := Read(repo(string(text)))
		if err != nil {
			if !strings.Contains(err.Error(), usualPath+", line ") {
				rt.Fatalf("%v names no line", err)
			}
			return
		}
		if p, err := b.prepare(t, c); err == nil && !filepath.IsAbs(p.Config.Workdir) {
			rt.Fatalf("commands would start in %q", p.Config.Workdir)
		}
	})
}

func TestVariables(t *testing.T) {
	for _, c := range []struct{ text, untrusted, trusted string }{
		{"${localEnv:TOKEN}", "", "hunter2"},
		{"${env:TOKEN:none}", "none", "hunter2"},
		{"${localEnv:UNSET:http://a:1}", "http://a:1", "http://a:1"},
		{"${X:-${localEnv:TOKEN}}", "${X:-}", "${X:-hunter2}"},
		{"$${severity} ${HOME} ${", "$${severity} ${HOME} ${", "$${severity} ${HOME} ${"},
		{"${containerWorkspaceFolder} ${containerWorkspaceFolderBasename} ${localWorkspaceFolderBasename}", "/src/app/web web app", "/src/app/web web app"},
	} {
		s := repo(fmt.Sprintf(`{"name": %q, "workspaceFolder": "/src/${localWorkspaceFolderBasename}/web"}`, c.text))
		if got := [2]any{mustRead(t, s).Properties()["name"], mustRead(t, trusted(s)).Properties()["name"]}; got != [2]any{c.untrusted, c.trusted} {
			t.Errorf("%s: got %q", c.text, got)
		}
	}
	s := repo(`{"name": "${devcontainerId}"}`)
	id := mustRead(t, s).Properties()["name"].(string)
	s.Origin += "2"
	if len(id) != 52 || id == mustRead(t, s).Properties()["name"] {
		t.Errorf("the ID %q is not one of its own", id)
	}
}

func TestFolders(t *testing.T) {
	for text, want := range map[string][2]string{
		``: {"/workspaces/app", "/workspaces/app"},
		`"workspaceFolder": "/workspaces/app/web/"`: {"/workspaces/app", "/workspaces/app/web"},
		`"workspaceFolder": "/workspaces"`:          {"/workspaces/app", "/workspaces"},
		`"workspaceFolder": "/go/src/app"`:          {"/go/src/app", "/go/src/app"},
		`"workspaceFolder": "/src/web", "workspaceMount": "source=${localWorkspaceFolder},target=/src,type=bind,consistency=cached"`: {"/src", "/src/web"},
		`"workspaceMount": "source=${localWorkspaceFolder}/..,target=/all,type=bind"`:                                                {"/all/app", "/all/app"},
		`"workspaceMount": "source=/etc,target=/src,type=bind"`:                                                                      {"/workspaces/app", "/workspaces/app"},
	} {
		if c := mustRead(t, repo("{"+text+"}")); [2]string{c.checkout, c.workdir} != want {
			t.Errorf("%s: the checkout is at %s and commands start in %s", text, c.checkout, c.workdir)
		}
	}
}

func TestAProjectInAFolderOfTheRepository(t *testing.T) {
	const file = "svc/" + usualPath
	for text, want := range map[string]string{
		`"name": "${localWorkspaceFolder} ${localWorkspaceFolderBasename} ${containerWorkspaceFolder}"`: "/workspaces/app /workspaces/app/svc /workspaces/app/svc svc /workspaces/app/svc",
		`"workspaceFolder": "/workspaces/app"`: "/workspaces/app /workspaces/app",
		`"workspaceMount": "type=bind,source=${localWorkspaceFolder}/..,target=/all", "workspaceFolder": "/all/svc"`: "/all /all/svc",
		`"workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/src", "workspaceFolder": "/src/web"`:    "/src /src/svc/web warned",
		`"workspaceFolder": "/code"`: "/code /code/svc warned",
	} {
		for _, how := range []Source{{Within: "svc"}, {Within: "svc/deeper"}, {Path: file}} {
			s := repo(`{"image": "of the top"}`, file, `{"image": "a", `+text+"}")
			s.Within, s.Path = how.Within, how.Path
			c := mustRead(t, s)
			got := c.checkout + " " + c.workdir + " " + c.doc.root.get("name").text()
			if strings.Contains(warnings(c), "gets the whole repository") {
				got += "warned"
			}
			equal(t, text, strings.TrimSpace(got), want)
		}
	}
	s := repo(`{"image": "of the top"}`, "docs/index", "")
	s.Within = "docs"
	equal(t, "in a folder with no file of its own", mustRead(t, s).workdir, "/workspaces/app")

	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.CopyFS(top, repo("", ".git/HEAD", "", "svc/.env", "A=b", "Dockerfile", "FROM a",
		file, `{"dockerFile": "../../Dockerfile", "runArgs": ["--env-file", ".env"], "initializeCommand": "touch ran"}`).FS))
	for _, name := range []string{"svc", "svc/" + usualDir, file} {
		s, err := OnHost(filepath.Join(top, name))
		must(t, err)
		equal(t, "the environment from "+name, fmt.Sprint(newBench(t).plan(t, s).Config.Env), "[A=b]")
		_, err = mustRead(t, trusted(s)).Initialize(t.Context(), t.TempDir())
		must(t, err)
		must(t, os.Remove(filepath.Join(top, "svc/ran")))
	}
}

func TestWhatIsNotHonouredIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`"dockerComposeFile": ["a.yml"]`:                          "needs a service",
		`"features": {"node": "20"}`:                              "not the name of a feature",
		`"initializeCommand": "make"`:                             "needs --trust",
		`"mounts": ["source=/etc,target=/x,type=bind"]`:           "needs --trust",
		`"runArgs": ["-v", "/etc:/x:ro"]`:                         "needs --trust",
		`"runArgs": ["-e", "TOKEN"]`:                              "needs --trust",
		`"runArgs": ["--env-file=../x"]`:                          "needs --trust",
		`"runArgs": ["--gpus", "all"]`:                            "--gpus",
		`"mounts": [{"target": "/x", "type": "volume"}]`:          "plain directory",
		`"hostRequirements": {"gpu": true}`:                       "no GPU",
		`"forwardPorts": ["db:5432"]`:                             "another container",
		`"capAdd": ["SYS_PTRACE"]`:                                "capAdd is not honoured",
		`"overrideCommand": false`:                                "never started",
		`"customizations": {"vscode": {}}`:                        "for editors",
		`"PostCreateCommand": "make"`:                             "did you mean postCreateCommand",
		`"name": "a", "name": "b"`:                                "replaces the one on line 1",
		`"build": {"dockerfile": "D", "options": ["--no-cache"]}`: "build.options is not honoured",
	} {
		wantWords(t, warnings(mustRead(t, repo(`{"image": "a", `+text+`}`))), want)
	}
	quiet := `{"image": "a", "init": true, "privileged": false, "runArgs": ["--init"], "hostRequirements": {"gpu": "optional"}, "features": {}, "overrideCommand": true}`
	if got := warnings(mustRead(t, repo(quiet))); got != "" {
		t.Errorf("warnings of what is honoured: %s", got)
	}
}

func TestTheFileIsFoundInTheUsualPlaces(t *testing.T) {
	all := []string{usualPath, ".devcontainer.json", ".devcontainer/a/devcontainer.json", ".devcontainer/b/devcontainer.json"}
	tree := fstest.MapFS{".devcontainer/Dockerfile": {}}
	if c := mustRead(t, Source{FS: tree}); c != nil {
		t.Fatalf("found %s", c.Path())
	}
	for _, name := range all {
		tree[name] = &fstest.MapFile{Data: []byte(`{"image": "a"}`)}
	}
	if got := (Source{FS: tree}).Find(); !reflect.DeepEqual(got, all) {
		t.Errorf("found %q", got)
	}
	wantWords(t, warnings(mustRead(t, Source{FS: tree})), all[3], "--devcontainer")
	if c := mustRead(t, Source{FS: tree, Path: "./" + all[3]}); c.Path() != all[3] || warnings(c) != "" {
		t.Errorf("chose %s: %s", c.Path(), warnings(c))
	}
	_, err := Read(Source{FS: tree, Path: "../x.json"})
	wantProblem(t, err, "within the repository")
	_, err = Read(Source{FS: tree, Path: "x.json"})
	wantProblem(t, err, "there is no x.json")

	dir := t.TempDir()
	must(t, os.CopyFS(dir, tree))
	for name, want := range map[string]string{".": "", ".devcontainer": usualPath, ".devcontainer/a": all[2], all[1]: all[1], all[3]: all[3]} {
		if s, err := OnHost(filepath.Join(dir, name)); err != nil || s.Folder != dir || s.Path != want {
			t.Errorf("%s: %q in %s, %v", name, s.Path, s.Folder, err)
		}
	}
}
