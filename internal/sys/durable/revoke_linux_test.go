package durable

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRevokeLeavesNobodyAbleToWrite(t *testing.T) {
	// Each keeps some access to an open file, and gives the means to use it.
	for name, keep := range map[string]func(*os.File) (write func(), err error){
		"nothing": func(f *os.File) (func(), error) { return nil, f.Close() },
		"a descriptor": func(f *os.File) (func(), error) {
			return func() { _, _ = f.WriteAt([]byte("X"), 0) }, nil
		},
		"a mapping for reading": func(f *os.File) (func(), error) {
			b, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
			return func() {
				if unix.Mprotect(b, unix.PROT_WRITE) == nil {
					b[0] = 'X'
				}
			}, errors.Join(err, f.Close())
		},
	} {
		path := filepath.Join(t.TempDir(), "layer")
		must(t, os.WriteFile(path, []byte("sealed"), 0o600))
		if st := new(unix.Statfs_t); unix.Statfs(path, st) == nil && st.Type == unix.OVERLAYFS_SUPER_MAGIC && strings.Contains(name, "mapping") {
			t.Log("NOT TESTED: overlayfs hides a mapping from a lease")
			continue
		}
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		before, err := f.Stat()
		must(t, err)
		write, err := keep(f)
		must(t, errors.Join(err, Revoke(path)))
		if write != nil {
			write()
		}
		after, err := os.Stat(path)
		must(t, err)
		if got, _ := os.ReadFile(path); string(got) != "sealed" || os.SameFile(before, after) != (write == nil) {
			t.Errorf("with %s kept, it holds %q, and is the same file: %t", name, got, os.SameFile(before, after))
		}
	}
}
