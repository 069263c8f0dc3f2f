package devcontainer

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/image"
)

func prepareCompose(t *testing.T, s Source) (*Plan, string, error) {
	t.Helper()
	img := &image.Image{ID: "id", Tar: "/nowhere/root.tar", Config: image.Config{User: "root"}}
	c := mustRead(t, s)
	p, err := c.Prepare(t.Context(), Tools{
		Scratch: t.TempDir(),
		Default: func(context.Context) (string, *image.Image, error) { return "base", img, nil },
		Pull:    func(context.Context, string) (*image.Image, error) { return img, nil },
	}, nil)
	return p, strings.Join(c.Warnings(), "\n"), err
}

func writeFiles(t *testing.T, files map[string]string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestAComposeProjectReachesTheHostOnlyWithTrust(t *testing.T) {
	home := writeFiles(t, map[string]string{"key": "K=private", "mine.yaml": "services: {a: {user: me}}"})
	for key, want := range map[string]string{
		"volumes: ['HOME/key:/key']": "needs --trust", "volumes: ['HOME:/home']": "needs --trust",
		"env_file: HOME/key": "outside the project", "build: HOME": "outside the project",
		"extends: {file: HOME/key, service: a}": "outside the project",
	} {
		s := repo("{}", "compose.yaml", "services: {a: {image: i, command: run, "+strings.ReplaceAll(key, "HOME", home)+"}}")
		// An override of the user's own opens nothing beside it to the repository's file.
		s.Compose.Files = []string{"compose.yaml", filepath.Join(home, "mine.yaml")}
		p, warnings, err := prepareCompose(t, s)
		if !strings.Contains(fmt.Sprint(warnings, err), want) || err == nil && (len(p.Copies) > 0 || p.Services[0].User != "me") {
			t.Errorf("%s: got %+v, %q, %v; want %q", key, p, warnings, err, want)
		}
	}
}

func TestWhatGitIgnoresIsNamedOrTrusted(t *testing.T) {
	const text = "services: {a: {image: i, command: 'run ${V:-unset}', volumes: ['./.env:/etc/app.env']}}"
	s := repo("{}", "compose.yaml", text)
	s.Compose.Files = []string{"."}
	s.Folder = writeFiles(t, map[string]string{"compose.yaml": text, ".env": "V=set", "compose.override.yaml": "services: {a: {user: me}}"})
	p, warnings, err := prepareCompose(t, s)
	must(t, err)
	if a := p.Services[0]; a.Argv[1] != "unset" || a.User != "root" || len(a.Mounts) > 0 || strings.Count(warnings, "--trust") != 3 {
		t.Errorf("without trust: got %+v and the warnings\n%s", a, warnings)
	}
	p, _, err = prepareCompose(t, trusted(s))
	must(t, err)
	if a := p.Services[0]; a.Argv[1] != "set" || a.User != "me" || len(p.Copies) != 1 || a.Mounts[0].Source != p.Copies[0].target {
		t.Errorf("with trust: got %+v and the copies %+v", a, p.Copies)
	}
}

func TestNoMountHidesTheCheckout(t *testing.T) {
	p, warnings, err := prepareCompose(t, repo(`{"dockerComposeFile": "c.yaml", "service": "app", "workspaceFolder": "/src/app"}`, ".devcontainer/c.yaml", `
services:
  app: {image: i, volumes: ["code:/src/app"], tmpfs: [/src]}
  worker: {image: i, command: run, volumes: ["code:/code"]}
volumes: {code: null}`))
	must(t, err)
	if p.Checkout != "/src/app" || len(p.Services[0].Mounts) > 0 || p.Services[1].Mounts[0].Source != p.Checkout || !strings.Contains(warnings, "/src, which would hide the checkout") {
		t.Errorf("got %+v and the warnings\n%s", p, warnings)
	}
}
