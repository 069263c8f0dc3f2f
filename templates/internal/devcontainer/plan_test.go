package devcontainer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"sbx/internal/base/image"
	"sbx/internal/base/units"
	"sbx/internal/state/hook"
	"sbx/pkg/driver"
)

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func commandsOf(s hook.Sequence) (all []string) {
	for _, h := range s.Hooks {
		for _, c := range h.Commands {
			all = append(all, strings.TrimSpace(h.Name+" "+c.Name)+": "+strings.Join(c.Argv, "|"))
		}
	}
	return all
}

func TestTheLabelTheFeaturesAndTheFileAreMerged(t *testing.T) {
	b := newBench(t)
	b.base.Config = image.Config{User: "svc", Workdir: "/srv", Env: []string{"PATH=/bin", "GONE=1", "KEPT=1"}}
	b.base.Labels = map[string]string{"devcontainer.metadata": `[{"id": "old", "onCreateCommand": "one"}, {"remoteUser": "vscode",
		"forwardPorts": [80], "hostRequirements": {"cpus": 4, "memory": "1gb"}, "containerEnv": {"A": "label", "B": "label", "T": "${localEnv:TOKEN}"}}]`}
	p := b.plan(t, repo(`{"image": "img", "features": {"./f": {}}, "userEnvProbe": "loginShell",
		"containerEnv": {"A": "file", "N": 3}, "runArgs": ["-e", "R=a=b", "--env-file", "vars", "-p", "127.0.0.1:90:90/tcp"],
		"remoteEnv": {"PATH": "${containerEnv:PATH}:/x", "GONE": null, "C": "${containerEnv:R} ${containerEnv:GIVEN} ${containerEnv:NO:or}"},
		"forwardPorts": [3000, "localhost:80"], "hostRequirements": {"cpus": 2, "memory": "4GB", "storage": "32gb"},
		"postCreateCommand": {"x": "a && b", "y": ["c", "d e"]}, "onCreateCommand": ["three"], "updateContentCommand": "", "postStartCommand": "up"}`,
		"vars", "\ufeff# comment\r\nF=\"q\"\r\nA=lost\r\nTOKEN\r\n",
		".devcontainer/f/install.sh", "", ".devcontainer/f/"+featureFile, `{"id": "f", "onCreateCommand": "two", "entrypoint": "/init.sh"}`))

	equal(t, "config", p.Config, image.Config{User: "vscode", Workdir: "/workspaces/app", Env: []string{
		"A=file", "B=label", "C=a=b by flag or", `F="q"`, "KEPT=1", "N=3", "PATH=/bin:/x", "R=a=b", "T=",
	}})
	equal(t, "set-up", commandsOf(p.SetUp), []string{
		"onCreateCommand of old: /bin/sh|-c|one", "onCreateCommand of ./f: /bin/sh|-c|two", "onCreateCommand: three",
		"postCreateCommand x: /bin/sh|-c|a && b", "postCreateCommand y: c|d e",
	})
	equal(t, "start", commandsOf(p.OnStart), []string{"postStartCommand: /bin/sh|-c|up"})
	equal(t, "the entrypoint's user", p.Entrypoints.Hooks[0].User, "svc")
	equal(t, "shell flags", p.SetUp.ShellFlags, "-lc")
	equal(t, "ports", p.Ports, []int{80, 3000, 90})
	equal(t, "needs", p.Needs, driver.Shape{CPUs: 4, MemoryBytes: 4 * units.GiB, DiskBytes: 32 * units.GiB})

	b.base.Labels["devcontainer.metadata"] = "[{"
	_, err := b.prepare(t, mustRead(t, repo(`{"image": "img"}`)))
	wantProblem(t, err, "devcontainer.metadata label of img")
}

// onHost puts a repository in a folder, beside a file that is not its own.
func onHost(t *testing.T, s Source) (_ Source, above string) {
	above = t.TempDir()
	s.Folder = filepath.Join(above, s.Name)
	must(t, os.CopyFS(s.Folder, s.FS))
	must(t, os.CopyFS(above, fstest.MapFS{"private": {Data: []byte("P=hunter2\n")}, "Dockerfile": {Data: []byte("FROM a\n")}}))
	return s, above
}

func TestTheHostNeedsTrust(t *testing.T) {
	b := newBench(t)
	for _, text := range []string{
		`"build": {"dockerfile": "../../Dockerfile"}`,
		`"build": {"dockerfile": "Dockerfile", "context": "../.."}`,
		`"build": {"dockerfile": "Dockerfile", "context": "${localWorkspaceFolder}/.."}`,
		`"dockerFile": "..\\..\\Dockerfile"`,
	} {
		s, _ := onHost(t, repo("{"+text+"}", ".devcontainer/Dockerfile", "FROM a\n"))
		_, err := b.prepare(t, mustRead(t, s))
		wantProblem(t, err, "leads out of the repository", "--trust")
		equal(t, "builds without trust", len(b.builds), 0)
		b.plan(t, trusted(s))
		equal(t, "builds with trust", len(b.builds), 1)
	}
	_, err := b.prepare(t, mustRead(t, repo(`{"features": {"../../f": {}}}`)))
	wantProblem(t, err, "leads out of the repository")
	_, err = b.prepare(t, mustRead(t, trusted(repo(`{"features": {"../../f": {}}}`))))
	wantProblem(t, err, "no folder on this host")

	s, above := onHost(t, repo(`{"initializeCommand": {"a": ["touch", "../ran"]}, "runArgs": ["--env-file", "../private"],
		"mounts": ["type=bind,src=${localWorkspaceFolder}/../private,dst=/etc/p", "type=bind,src=${localWorkspaceFolder}/../absent,dst=/q"]}`))
	for _, s.Trust = range []bool{false, true} {
		c := mustRead(t, s)
		_, err := c.Initialize(t.Context(), t.TempDir())
		must(t, err)
		_, err = os.Stat(filepath.Join(above, "ran"))
		equal(t, "initializeCommand ran", err == nil, s.Trust)
		p := b.plan(t, s)
		var archives bytes.Buffer
		for _, c := range p.Copies {
			must(t, c.WriteTar(&archives))
		}
		equal(t, "the mount has the file", strings.Contains(archives.String(), "hunter2"), s.Trust)
		equal(t, "the environment has it", strings.Contains(fmt.Sprint(p.Config.Env), "hunter2"), s.Trust)
	}
	before, _ := json.Marshal(b.plan(t, s))
	must(t, os.WriteFile(filepath.Join(above, "private"), []byte("P=hunter2\n#"), 0o644))
	if after, _ := json.Marshal(b.plan(t, s)); bytes.Equal(before, after) {
		t.Error("the plan does not cover the contents of a mount")
	}
}

func TestInitializeCommandOfARemoteRepository(t *testing.T) {
	c := mustRead(t, trusted(repo(`{"initializeCommand": "cat '${localWorkspaceFolder}/note'; echo \" $TOKEN\"; exit 7"}`, "note", "in the tree")))
	_, err := c.Initialize(t.Context(), t.TempDir())
	wantProblem(t, err, "initializeCommand failed with exit code 7", "in the tree hunter2")
}

func TestAContextHoldsWhatItsDockerfileCanRead(t *testing.T) {
	const all = ".devcontainer .dockerignore go.mod go.sum src"
	b := newBench(t)
	for instruction, want := range map[string]string{
		"RUN make":                             ".dockerignore",
		"COPY --from=a /src /src":              ".dockerignore",
		"copy go.* /src":                       ".dockerignore go.mod go.sum",
		`ADD ["./src/main.go", "/"]`:           ".dockerignore src",
		"COPY \\\r\n  go.mod \\\r\n /":         ".dockerignore go.mod",
		"RUN --mount=type=cache,target=/a ls":  ".dockerignore",
		"COPY . /":                             all,
		"COPY $WHAT /":                         all,
		"RUN --mount=source=src,target=/a sum": ".dockerignore src",
		"RUN --mount=target=/a sum":            all,
		"RUN --mount=type=$T,target=/a sum":    all,
	} {
		b.plan(t, repo(`{"build": {"dockerfile": "Dockerfile", "context": ".."}}`,
			".devcontainer/Dockerfile", "FROM a\n"+instruction, ".dockerignore", "", "go.mod", "", "go.sum", "", "src/main.go", ""))
		names, err := fs.Glob(os.DirFS(b.builds[0].Context), "*")
		must(t, err)
		equal(t, instruction, strings.Join(names, " "), want)
	}

	s := repo(`{"build": {"dockerfile": "Dockerfile", "context": ".."}}`, ".devcontainer/Dockerfile", "FROM a\nCOPY a/link /", "b", "linked")
	s.FS.(fstest.MapFS)["a/link"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../b")}
	b.plan(t, s)
	linked, err := os.ReadFile(filepath.Join(b.builds[0].Context, "a/link"))
	must(t, err)
	equal(t, "what the link leads to", string(linked), "linked")

	_, err = b.prepare(t, mustRead(t, repo(`{"build": {"dockerfile": "Dockerfile"}}`)))
	wantProblem(t, err, "there is no .devcontainer/Dockerfile")
	_, err = b.prepare(t, mustRead(t, repo(`{"build": {"dockerfile": "D", "context": "x"}}`, ".devcontainer/D", "FROM a")))
	wantProblem(t, err, "there is no build context .devcontainer/x")
}
