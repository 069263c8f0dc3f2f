// Package fileops is what the agent does to a guest's files by itself: it describes, makes, moves, removes, stores and watches them.
// Paths are absolute and clean.
package fileops

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
)

// An Actor is on whose behalf one call is made. It is for one goroutine at a time.
type Actor struct {
	// As runs work with the actor's rights. It cannot be nested.
	As func(work func() error) error
	// Owner, unless it is nil, is given what is made.
	Owner               *Owner
	UserName, GroupName func(id uint32) string
}

// An Owner is a user and a group.
type Owner struct{ UID, GID int }

// Do runs work with the actor's rights, and words the failures that a user can mend.
func (a Actor) Do(work func() error) error {
	err := a.As(work)
	if _, worded := errors.AsType[*problem.Error](err); worded || err == nil {
		return err
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT:
		return problem.New(problem.NotFound, "%w", err).Next("check the path")
	case syscall.EXDEV:
		return problem.New(problem.Conflict, "%w", err).Next("the paths are on different file systems; run mv")
	case syscall.ENOTEMPTY:
		return problem.New(problem.Conflict, "%w", err).Next("empty the directory first")
	case syscall.ENOTDIR, syscall.EISDIR, syscall.EEXIST, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL, syscall.EROFS, syscall.EBUSY, syscall.ETXTBSY:
		return problem.New(problem.Conflict, "%w", err).Next("check the path")
	}
	return filecopy.Explain(err)
}

// change describes name once work has succeeded.
func (a Actor) change(name string, work func() error) (info api.FileInfo, err error) {
	err = a.Do(func() error {
		if err = work(); err == nil {
			info, err = a.describe(name)
		}
		return err
	})
	return info, err
}

// Stat does not follow a link at the end of the path.
func (a Actor) Stat(name string) (api.FileInfo, error) {
	return a.change(name, func() error { return nil })
}

// MakeDirectory fails with [problem.Exists] if there is one.
func (a Actor) MakeDirectory(name string) (api.FileInfo, error) {
	return a.change(name, func() error {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			return problem.New(problem.Exists, "the directory %s exists already", name).Next("use it, or choose another name")
		}
		return a.makeAll(name)
	})
}

// makeAll is [os.MkdirAll] that gives each new directory to the owner.
func (a Actor) makeAll(name string) error {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return problem.New(problem.Conflict, "%s is not a directory", name).Next("check the path")
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := a.makeAll(path.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o777); err != nil {
		if info, again := os.Stat(name); again == nil && info.IsDir() {
			return nil // another call has just made it
		}
		return err
	}
	if a.Owner != nil {
		_ = os.Lchown(name, a.Owner.UID, a.Owner.GID) // not every file system has owners
	}
	return nil
}

// Move replaces a file that is in the way, but no directory.
func (a Actor) Move(from, to string) (api.FileInfo, error) {
	return a.change(to, func() error {
		if _, err := lstat(from); err != nil {
			return err
		}
		if err := a.makeAll(path.Dir(to)); err != nil {
			return err
		}
		return os.Rename(from, to)
	})
}

// Remove takes a link away, and not what it leads to.
func (a Actor) Remove(name string, recursive bool) error {
	return a.Do(func() error {
		if name == "/" {
			return problem.New(problem.Conflict, "/ cannot be removed").Next("name something in it")
		}
		if _, err := lstat(name); err != nil {
			return err
		}
		if recursive {
			return os.RemoveAll(name)
		}
		return os.Remove(name)
	})
}

func lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, problem.New(problem.NotFound, "%s does not exist", name).Next("check the path")
	}
	return info, err
}
