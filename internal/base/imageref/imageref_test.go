package imageref

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAbsolute(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a:b")
	for _, file := range []string{"debian/README", "layout/oci-layout", "app.tar"} {
		if os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700) != nil || os.WriteFile(filepath.Join(dir, file), nil, 0o600) != nil {
			t.Fatal("cannot make", file)
		}
	}
	t.Chdir(dir)
	t.Setenv("HOME", "/home/x")
	for ref, want := range map[string]string{
		"debian:bookworm":        "debian:bookworm",
		"docker://a.test/b":      "a.test/b",
		"./debian":               dir + "/debian",
		"layout:v1":              dir + "/layout:v1",
		"app.tar:team/app:v1":    dir + "/app.tar:team/app:v1",
		"missing.tar.gz":         dir + "/missing.tar.gz",
		"docker-archive:app":     dir + "/app",
		"oci:/elsewhere":         "/elsewhere",
		"~/app":                  "/home/x/app",
		"":                       "",
		"a.test:5000/b@sha256:0": "a.test:5000/b@sha256:0",
	} {
		if got, err := Absolute(ref); got != want || err != nil {
			t.Errorf("%q: got %q, %v", ref, got, err)
		}
	}
	if file, name := Split(dir + "/app.tar:team/app:v1"); file != dir+"/app.tar" || name != "team/app:v1" {
		t.Errorf("split into %q and %q", file, name)
	}
}
