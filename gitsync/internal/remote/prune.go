package remote

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/lock"
)

// inUse is the extension of the file on which a mirror's readers hold a shared lock.
const inUse = ".use"

func flock(path string, how int) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// hold keeps Prune away from a mirror until ctx ends.
func hold(ctx context.Context, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	for {
		held, err := flock(dir+inUse, unix.LOCK_SH)
		if err != nil {
			return err
		}
		if lock.Linked(held) {
			context.AfterFunc(ctx, func() { held.Close() })
			return nil
		}
		held.Close()
	}
}

// Prune deletes the mirrors that nobody is reading.
func Prune(cache string) error {
	entries, err := os.ReadDir(cache)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name, found := strings.CutSuffix(entry.Name(), inUse)
		if !found {
			continue
		}
		dir := filepath.Join(cache, name)
		if held, busy := flock(dir+inUse, unix.LOCK_EX|unix.LOCK_NB); busy == nil {
			// Without HEAD, what an interruption leaves is not taken for a repository.
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, mirrorRepo, "HEAD")), os.RemoveAll(dir), os.RemoveAll(dir+".lock"), os.Remove(dir+inUse))
			held.Close()
		}
	}
	return err
}
