// Package standin gives tests static programs that claim to be versions of Firecracker.
package standin

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Build returns a function that gives the path of a program, named
// firecracker and alone in its directory, that only says its version.
func Build(t *testing.T) func(version string) string {
	t.Helper()
	dir := t.TempDir()
	built := filepath.Join(dir, "built")
	if out, err := exec.Command("go", "build", "-o", built, "sbx/pkg/driver/firecracker/internal/standin/testdata").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return func(version string) string {
		path := filepath.Join(dir, version, "firecracker")
		if os.Mkdir(filepath.Dir(path), 0o700) == nil {
			if err := os.Link(built, path); err != nil {
				t.Fatal(err)
			}
		}
		return path
	}
}
