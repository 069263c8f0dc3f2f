package main

import (
	"archive/tar"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheArchiveAndTheRegistryGetTheSameImage(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	must(t, os.Mkdir(in("base-1"), 0o700))
	for _, name := range []string{"sbx", "tini", "base-1/root.tar", "base-1/build.json"} {
		must(t, os.WriteFile(in(name), []byte(name), 0o600))
	}
	system, err := os.Create(in("system.tar"))
	must(t, err)
	defer system.Close()
	must(t, writeTar(system, map[string]file{"usr/bin/tini": {in("tini"), 0o755}}))

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	o := options{in("sbx"), "1.2.3", in("image.tar"), server.Listener.Addr().String() + "/team/sbx"}
	img, err := assemble(t.TempDir(), system.Name(), in("base-1/root.tar"), o)
	must(t, err)
	must(t, publish(t.Context(), img, o))

	local, tag, err := o.tags()
	must(t, err)
	saved, err := tarball.ImageFromPath(o.file, &local)
	must(t, err)
	pushed, err := remote.Image(tag)
	must(t, err)
	for _, img := range []v1.Image{saved, pushed} {
		config, err := img.ConfigFile()
		must(t, err)
		files := contents(t, img)
		for path, want := range map[string]string{
			config.Config.Entrypoint[0]: "tini", config.Config.Entrypoint[2]: string(startScript), "/usr/bin/sbx": "sbx",
			"/usr/share/sbx/templates/base-1/root.tar": "base-1/root.tar", "/usr/share/sbx/templates/base-1/build.json": "base-1/build.json",
		} {
			if files[path] != want {
				t.Errorf("%s has %q; want %q", path, files[path], want)
			}
		}
	}
}

func contents(t *testing.T, img v1.Image) map[string]string {
	flat := mutate.Extract(img)
	defer flat.Close()
	files, entries := map[string]string{}, tar.NewReader(flat)
	for header, err := entries.Next(); err != io.EOF; header, err = entries.Next() {
		must(t, err)
		text, err := io.ReadAll(entries)
		must(t, err)
		files["/"+header.Name] = string(text)
	}
	return files
}

func TestMistakesAreRefusedBeforeTheBuild(t *testing.T) {
	for want, o := range map[string]options{
		"registry":             {program: "start.sh", version: "1", repository: "sbx"},
		"tag":                  {program: "start.sh", version: "1 2"},
		"no program for Linux": {program: "start.sh", version: "1"},
	} {
		if err := build(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v; want %q", o, err, want)
		}
	}
}

func TestTheSuiteIsThatOfTheFirstSource(t *testing.T) {
	for _, options := range []string{"", "[check-valid-until=no check-date=no] "} {
		if got := suite("deb " + options + "http://mirror.test/debian bookworm main\ndeb http://mirror.test/debian bookworm-updates main\n"); got != "bookworm" {
			t.Errorf("with %q it is %q", options, got)
		}
	}
}
