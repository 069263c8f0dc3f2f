package fileops

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
)

// maxInPlace is the most that is held in memory, so that a file is not emptied before all of its new contents have come.
const maxInPlace = 1 << 20

// Store writes into the file itself, unless that could spoil one that exists: longer contents replace it by a rename.
func (a Actor) Store(name string, contents io.Reader, metadata map[string]string) (api.FileInfo, error) {
	head, err := io.ReadAll(io.LimitReader(contents, maxInPlace+1))
	if err != nil {
		return api.FileInfo{}, err
	}
	fill := func(f *os.File) error {
		if a.Owner != nil {
			_ = f.Chown(a.Owner.UID, a.Owner.GID) // not every file system has owners
		}
		if err := replaceMetadata(f, metadata); err != nil {
			return err
		}
		if _, err := f.Write(head); err != nil || len(head) <= maxInPlace {
			return err
		}
		// The contents come in small pieces, and each write is a system call of the guest.
		gathered := bufio.NewWriterSize(f, streams.Size)
		return cmp.Or(streams.Copy(gathered, contents), gathered.Flush())
	}
	return a.change(name, func() error {
		if err := a.makeAll(path.Dir(name)); err != nil {
			return err
		}
		err := create(name, fill)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		old, err := os.Stat(name)
		switch {
		case err == nil && old.IsDir():
			return problem.New(problem.Conflict, "%s is a directory", name).Next("name a file")
		case err == nil && !old.Mode().IsRegular():
			return problem.New(problem.Conflict, "%s is not a regular file", name).Next("name a file")
		case err == nil && len(head) > maxInPlace:
			return replace(name, old, fill)
		}
		return overwrite(name, old, fill)
	})
}

// overwrite puts the old contents back if fill fails, as on a full disk. Those that are too long to hold leave room for the new.
// old is nil for a link that leads nowhere, which gets its file.
func overwrite(name string, old fs.FileInfo, fill func(*os.File) error) error {
	var before []byte
	if old != nil && old.Size() > 0 && old.Size() <= maxInPlace {
		before, _ = os.ReadFile(name) // the actor may have only the right to write
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o666)
	if err != nil {
		return err
	}
	if err = fill(f); err != nil && f.Truncate(0) == nil {
		_, _ = f.WriteAt(before, 0) // the first failure is the one to tell
	}
	return cmp.Or(err, f.Close())
}

// create leaves no file behind if fill fails.
func create(name string, fill func(*os.File) error) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = cmp.Or(fill(f), f.Close()); err != nil {
		os.Remove(name)
	}
	return err
}

// replace follows links, and keeps the file's mode.
func replace(name string, old fs.FileInfo, fill func(*os.File) error) error {
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	temporary := path.Join(path.Dir(name), filecopy.TemporaryPrefix+rand.Text())
	return create(temporary, func(f *os.File) error {
		owner := old.Sys().(*syscall.Stat_t)
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // only root can
		// Without the flush, a crash could leave neither the old contents nor the new.
		if err := cmp.Or(f.Chmod(old.Mode().Perm()), fill(f), f.Sync()); err != nil {
			return err
		}
		return os.Rename(temporary, name)
	})
}
