package program

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
)

// keep copies p into the state directory. It is a copy, not a link, because an
// upgrade may overwrite the user's file in place. It is not put beside the
// saved memory, because a snapshot from elsewhere must not bring a program to run.
func (s Store) keep(p Program) error {
	path := file(s.Kept, p.Version)
	if _, err := os.Stat(path); err != nil {
		return copyProgram(p, path)
	}
	if p.Flaw != nil || !usesGlibc(path) {
		return nil
	}
	// The better build of the same version restores what the other saved.
	if err := copyProgram(p, path+".next"); err != nil {
		return err
	}
	return durable.Rename(path+".next", path)
}

func copyProgram(p Program, path string) error {
	source, err := os.Open(p.Path)
	if err != nil {
		return err
	}
	defer source.Close()
	return install(path, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

func (s Store) newestKept(saved Version) (newest Program, found bool) {
	entries, _ := os.ReadDir(s.Kept) // absent until something is kept
	for _, e := range entries {
		v, ok := parseVersion(e.Name(), filePrefix)
		if ok && e.Name() == filePrefix+v.String() && v.restores(saved) && v.compare(newest.Version) > 0 {
			newest, found = Program{Path: file(s.Kept, v), Version: v}, true
		}
	}
	return newest, found
}

// install makes an executable whole or not at all. Several processes may do so at once.
func install(path string, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A file with no name leaves nothing behind when its writer is killed.
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o700)
	if errors.Is(err, unix.EOPNOTSUPP) {
		if f, err = os.CreateTemp(dir, ".new-*"); err == nil {
			defer os.Remove(f.Name())
		}
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	if err := errors.Join(f.Chmod(0o700), f.Sync()); err != nil {
		return err
	}
	err = unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", f.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return &os.PathError{Op: "install", Path: path, Err: err}
	}
	return durable.Sync(dir, filepath.Dir(dir))
}
