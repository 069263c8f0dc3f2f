package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/units"
	ti "sbx/internal/testkit/testimage"
)

func TestDevcontainer(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=", "TOKEN=from the host")
	registry := ti.NewRegistry(t)
	img := registry.Push(t, "base:1", ti.New(t, v1.Config{
		Env: []string{"PATH=/bin"}, WorkingDir: "/srv", Labels: map[string]string{"devcontainer.metadata": `[{"remoteUser": "app"}]`},
	}, busyboxLayer(h), ti.Tar(ti.File("home/app/.profile", 0o644, "export FROM_PROFILE=yes\n"))))
	forgetLater(h, img)
	tool := registry.Push(t, "features/tool:1", ti.Feature(t, ti.Tar(
		ti.File("install.sh", 0o644, "#!/bin/sh\necho \"tool $VERSION $FLAVOUR $(id -un) $_REMOTE_USER_HOME $PATH\" >>/installed\n"),
		ti.File("devcontainer-feature.json", 0o644, `{"id": "tool", "options": {"version": {}, "flavour": {"default": "plain"}},
			"containerEnv": {"PATH": "/opt/tool:${PATH}"}, "entrypoint": "id -un >>/entered", "postCreateCommand": "echo feature >>~/hooks"}`))))

	t.Run("a Dockerfile with features", func(t *testing.T) {
		h := h.In(t)
		repo := h.Repo("app", map[string]string{
			devcontainerFile: "\ufeff" + strings.ReplaceAll(fmt.Sprintf(`{ // as Notepad saves it
				"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"WHO": "${localWorkspaceFolderBasename}"}},
				"features": {"./local": {"word": "it's $(x)"}, %q: "2.1"},
				"containerEnv": {"A": "a b"}, "remoteEnv": {"PATH": "${containerEnv:PATH}:/more"},
				"workspaceFolder": "/workspaces/app/web", "forwardPorts": [3000], "hostRequirements": {"cpus": 1000, "storage": "32gb"},
				"mounts": ["source=modules,target=${containerWorkspaceFolder}/modules,type=volume"],
				"onCreateCommand": "echo \"string $(id -un) $PWD $PATH $A $FROM_PROFILE $(cat /entered)\" >>~/hooks",
				"updateContentCommand": ["touch", "$A *"],
				"postCreateCommand": {"a": "touch /tmp/a; until [ -e /tmp/b ]; do sleep 0.1; done", "b": "touch /tmp/b; until [ -e /tmp/a ]; do sleep 0.1; done; echo object >>~/hooks"},
				"postAttachCommand": "code README.md",
			}`, tool), "\n", "\r\n"),
			".devcontainer/Dockerfile":                      "FROM " + img + " AS dev\r\nARG WHO\r\nENV WHO=$WHO\r\nCOPY web/index /installed\r\nFROM dev\r\nRUN false\r\n",
			".devcontainer/local/devcontainer-feature.json": fmt.Sprintf(`{"id": "local", "options": {"word": {}}, "installsAfter": [%q]}`, strings.TrimSuffix(tool, ":1")),
			".devcontainer/local/install.sh":                "#!/bin/sh\n./lib/helper\n",
			".devcontainer/local/lib/helper":                "#!/bin/sh\necho \"local $WORD $WHO\" >>/installed\n",
			"web/index":                                     "copied\n",
		})
		h.Refused(2, "the host itself", "create", "w", "--repo", repo)
		r := h.Try("create", "w", "--repo", repo, "--trust")
		for _, want := range []string{"hostRequirements.cpus asks for 1000", "`sbx forward w` forwards the ports that the project lists: 3000", "postAttachCommand failed with exit code 127"} {
			if r.Code != 0 || !strings.Contains(r.Stderr, want) {
				t.Fatalf("want %q from %s", want, r)
			}
		}
		h.Expect("w", "cat /installed", "copied\ntool 2.1 plain root /home/app /opt/tool:/bin\nlocal it's $(x) app")
		const settings = "app /workspaces/app/web /opt/tool:/bin:/more a b"
		h.Expect("w", "cat ~/hooks; ls", "string "+settings+" yes root\nfeature\nobject\n$A *\nindex\nmodules")
		h.Sbx("stop", "w")
		h.Expect("w", `echo "$(id -un) $PWD $PATH $A"; cat /entered`, settings+"\nroot\nroot")
		info := h.Info("w")
		rig.Equal(t, "disk", info.DiskBytes, 32*units.GiB)
		rig.Equal(t, "ports", fmt.Sprint(info.ForwardPorts), "[3000]")

		made := h.Sh("w", "stat -c %z ~/hooks")
		h.Sbx("create", "again", "--repo", repo, "--trust")
		h.Expect("again", "stat -c %z ~/hooks; cat /entered", made+"\nroot")
		h.Sbx("rm", "--force", "w", "again")
	})

	t.Run("trust", func(t *testing.T) {
		h := h.In(t)
		h.WriteFiles(h.Dir, map[string]string{"keys/id": "a key"})
		repo := h.Repo("nosy", map[string]string{devcontainerFile: `{
			"initializeCommand": "echo \"FILE=$TOKEN\" >.env", "runArgs": ["--env-file", ".env"],
			"remoteEnv": {"TOKEN": "${localEnv:TOKEN:unset}"}, "mounts": ["type=bind,source=${localWorkspaceFolder}/../keys,target=/tmp/keys"]
		}`})
		const look = `echo "$TOKEN,$FILE,$(cat /tmp/keys/id 2>/dev/null)"`
		if r := h.Try("create", "wary", "--repo", repo); r.Code != 0 || strings.Count(r.Stderr, "needs --trust") != 4 {
			t.Errorf("want four warnings from %s", r)
		}
		h.Expect("wary", look, "unset,,")
		if _, err := os.Stat(filepath.Join(repo, ".env")); err == nil {
			t.Error("initializeCommand ran without --trust")
		}
		h.With("TOKEN=this shell's").Sbx("create", "trusting", "--repo", repo, "--trust", "--dirty")
		h.Expect("trusting", look+"; cat .env", "this shell's,this shell's,a key\nFILE=this shell's")
		h.Sbx("rm", "--force", "wary", "trusting")
	})

	t.Run("a folder of a monorepo", func(t *testing.T) {
		h := h.In(t)
		repo := h.Repo("mono", map[string]string{devcontainerFile: `{"postCreateCommand": "false"}`, "svc/" + devcontainerFile: `{"postCreateCommand": "pwd >/tmp/hook"}`})
		h.Sbx("create", "svc", "--repo", filepath.Join(repo, "svc"))
		h.Expect("svc", "cat /tmp/hook; pwd", "/workspaces/mono/svc\n/workspaces/mono/svc")
		h.Sbx("rm", "svc")
	})

	t.Run("refusals", func(t *testing.T) {
		h := h.In(t)
		files := map[string]string{
			".devcontainer/f/install.sh": "#!/bin/sh\necho no such package; exit 9\n", ".devcontainer/f/devcontainer-feature.json": "{}",
			".devcontainer/Dockerfile": "FROM " + img + "\nRUNN make\n", devcontainerFile: `{"dockerComposeFile": "compose.yml"}`,
		}
		files[".devcontainer/from"] = "FROM " + img + "\n"
		// The registry is on the host, so it takes --trust to get as far as the other faults.
		cases := []struct {
			file, cause string
			trust       bool
		}{
			{"{\n\"image\": \"a\"\n\"name\": \"b\"}", "0.json, line 3", false},
			{`{"image": "` + img + `"}`, "the host itself", false},
			{`{"dockerFile": "from"}`, "the host itself", false},
			{`{"image": "` + img + `0"}`, "was not found", true},
			{fmt.Sprintf(`{"image": %q}`, h.Dir), "is not a reference to a registry", false},
			{`{"dockerFile": "Dockerfile"}`, ".devcontainer/Dockerfile:2", false},
			{`{"dockerFile": "link"}`, "leads out of the repository", false},
			{`{"image": "` + img + `", "features": {"./f": {}}}`, "no such package", true},
			{`{"image": "` + img + `", "remoteUser": "nobody-here"}`, `no user "nobody-here"`, true},
		}
		for i, c := range cases {
			files[fmt.Sprintf(".devcontainer/%d.json", i)] = c.file
		}
		h.WriteFiles(h.Dir, map[string]string{"Dockerfile": "FROM " + img, "bad/.devcontainer/keep": ""})
		rig.Must(t, os.Symlink("../../Dockerfile", filepath.Join(h.Dir, "bad/.devcontainer/link")))
		repo := h.Repo("bad", files)
		for i, c := range cases {
			r := h.Try("create", "w", "--repo", repo, "--devcontainer", fmt.Sprintf(".devcontainer/%d.json", i), fmt.Sprint("--trust=", c.trust))
			if r.Code == 0 || !strings.Contains(r.Stderr, c.cause) || !strings.Contains(r.Stderr, "\n  next: ") {
				t.Errorf("want %q and a next step from %s", c.cause, r)
			}
		}
		if r := h.Try("create", "w", "--repo", repo); r.Code == 0 || !strings.Contains(r.Stderr, "needs a service") {
			t.Errorf("want a refusal from %s", r)
		}
		rig.Equal(t, "workspaces", h.States(), "")
		if r := h.Try("create", "w", "--repo", repo, "--template", "base"); r.Code != 0 || !strings.Contains(r.Stderr, devcontainerFile+" is not used") {
			t.Errorf("want --template to override the file in %s", r)
		}
	})
}

func TestTemplateInspect(t *testing.T) {
	h := rig.New(t, "TOKEN=secret")
	h.WriteFiles(h.Dir, map[string]string{"app/" + devcontainerFile: `{
		"dockerFile": "Dockerfile", "initializeCommand": "touch ran", "name": "${localEnv:TOKEN} \u001b[2J${containerWorkspaceFolder}",
	}`})
	type shown struct {
		Name     string
		Build    struct{ Dockerfile string }
		Warnings []string
	}
	wary, trusting := rig.JSON[shown](h, "template", "inspect", "app"), rig.JSON[shown](h, "template", "inspect", "app/"+devcontainerFile, "--trust")
	rig.Equal(t, "without --trust", fmt.Sprint(wary.Name, wary.Build, len(wary.Warnings)), " \x1b[2J/workspaces/app{Dockerfile} 2")
	rig.Equal(t, "with --trust", fmt.Sprint(trusting.Name, trusting.Warnings), "secret \x1b[2J/workspaces/app[]")
	if table := h.Sbx("template", "inspect", "app"); strings.Contains(table, "\x1b") || !strings.Contains(table, "initializeCommand is not run") {
		t.Errorf("the table is %q", table)
	}
	if _, err := os.Stat(filepath.Join(h.Dir, "app", "ran")); err == nil {
		t.Error("inspect ran initializeCommand")
	}
	h.Refused(1, "has no devcontainer.json", "template", "inspect", ".")
	h.Refused(1, "no such file", "template", "inspect", "absent.json")
}
