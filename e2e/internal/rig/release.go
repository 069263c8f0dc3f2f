package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sbx/internal/testkit/testcache"
)

// Release gives the sbx of a commit in this repository's history, which it builds once for the test cache.
func Release(t testing.TB, commit string) string {
	t.Helper()
	program := filepath.Join(string(testcache.Dir(t)), "releases", commit, "sbx")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	if exec.Command("git", "cat-file", "-e", commit).Run() != nil {
		t.Skipf("NOT TESTED: the release %s is not in this checkout; `git fetch --unshallow` gets it", commit)
	}
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$1" >"$2/source.tar"; cd "$2"; tar -xf source.tar; go build -o "$3" ./cmd/sbx`
	if out, err := exec.Command("sh", "-ec", script, "sh", commit, t.TempDir(), program).CombinedOutput(); err != nil {
		t.Fatalf("build the release %s: %v\n%s", commit, err, out)
	}
	return program
}
