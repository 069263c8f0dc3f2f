package host

import (
	"os"
	"path/filepath"
)

// WorkingTree gives the top of the git checkout that dir is in, and dir's path from there. Both are empty if there is none.
func WorkingTree(dir string) (top, within string) {
	dir, err := filepath.EvalSymlinks(dir)
	for top = dir; err == nil; top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			within, _ = filepath.Rel(top, dir) // top is above it
			return top, within
		}
		// A bare repository has no checkout, whatever it lies in.
		if _, err := os.Stat(filepath.Join(top, "objects", "pack")); err == nil && filepath.Base(top) != ".git" || top == filepath.Dir(top) {
			break
		}
	}
	return "", ""
}
