package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestDirectoriesAreSwappedAndNeverReplaced(t *testing.T) {
	a, b := t.TempDir(), t.TempDir()
	must(t, errors.Join(os.WriteFile(filepath.Join(a, "name"), []byte("a"), 0o600), os.WriteFile(filepath.Join(b, "name"), []byte("b"), 0o600)))
	if err := RenameNew(a, b); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("RenameNew onto a directory gave %v", err)
	}
	if err := Exchange(a, b+".missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Exchange with nothing gave %v", err)
	}
	must(t, Exchange(a, b))
	must(t, RenameNew(a, a+".new"))
	wantFile(t, filepath.Join(a+".new", "name"), "b")
	wantFile(t, filepath.Join(b, "name"), "a")
}
