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
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$1" >"$2/source.tar"; cd "$2"; tar -xf source.tar; go build -o "$3" ./cmd/sbx`
	if out, err := exec.Command("sh", "-ec", script, "sh", commit, t.TempDir(), program).CombinedOutput(); err != nil {
		t.Fatalf("build the release %s, which needs a clone with its whole history: %v\n%s", commit, err, out)
	}
	return program
}
