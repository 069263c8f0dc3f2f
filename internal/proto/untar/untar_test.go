package untar

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/internal/testkit/testtar"
)

func TestModesAndTimesAreTheHeaders(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	dir, then := t.TempDir(), time.Unix(1e9, 0)
	entries := []tar.Header{{Typeflag: tar.TypeDir, Name: "a", Mode: 0o755}, {Typeflag: tar.TypeReg, Name: "b", Mode: 0o4755}, {Typeflag: tar.TypeReg, Name: "a/c", Mode: 0o644}}
	err := Fill(dir, func(w *Writer) (err error) {
		for _, h := range entries {
			h.Uid, h.Gid, h.ModTime = -1, -1, then
			err = errors.Join(err, w.Put(&h, strings.NewReader("text")))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range entries {
		if info, err := os.Stat(filepath.Join(dir, h.Name)); err != nil || info.Mode() != h.FileInfo().Mode() || !info.ModTime().Equal(then) {
			t.Errorf("%s: got %v, %v", h.Name, info, err)
		}
	}
}

// FuzzPut checks that no archive makes, changes or links to anything outside its directory.
func FuzzPut(f *testing.F) {
	for _, script := range []string{
		"5 a\n0 a/b\n1 c a/b\n", "0 ../out\n", "2 a ..\n0 a/out\n", "2 a ../kept\n0 a\n", "2 a ..\n5 a\n0 a/kept\n", "1 a ../kept\n", "2 a ..\n1 b a/kept\n", "5 a\n2 a ..\n0 a/out\n",
	} {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		outer := t.TempDir()
		into, kept := filepath.Join(outer, "into"), filepath.Join(outer, "kept")
		if err := errors.Join(os.Mkdir(into, 0o755), os.WriteFile(kept, []byte("kept"), 0o600)); err != nil {
			t.Fatal(err)
		}
		_ = Fill(into, func(w *Writer) error {
			return Each(bytes.NewReader(testtar.FromScript(script)), func(h *tar.Header, content io.Reader) error {
				h.Uid, h.Gid = -1, -1
				_ = w.Put(h, content) // many are refused
				return nil
			})
		})
		beside, _ := os.ReadDir(outer)
		info, err := os.Lstat(kept)
		if err != nil || len(beside) != 2 || info.Size() != 4 || info.Mode() != fs.FileMode(0o600) || info.Sys().(*syscall.Stat_t).Nlink != 1 {
			t.Errorf("beside the directory are %v, and the file there is %+v, %v", beside, info, err)
		}
	})
}
