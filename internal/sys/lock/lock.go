// Package lock proves liveness and excludes other processes with file locks,
// which the kernel drops however their holder dies.
//
// They are open file description locks: a child that inherits the file shares
// the lock, and one can be tested without being taken.
package lock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrHeld means that someone else has the lock.
var ErrHeld = errors.New("the lock is held")

// Try takes the lock at path or returns [ErrHeld]. Closing the file releases it.
func Try(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = take(f)
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, ErrHeld
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// Wait takes the lock at path as soon as it is free. It polls, because a
// blocking fcntl cannot be canceled.
func Wait(ctx context.Context, path string) (*os.File, error) {
	for pause := time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		f, err := Try(path)
		if !errors.Is(err, ErrHeld) {
			return f, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// Linked reports whether a lock's file still has a name. Once it has none,
// the lock excludes nobody.
func Linked(held *os.File) bool {
	var st unix.Stat_t
	return unix.Fstat(int(held.Fd()), &st) != nil || st.Nlink > 0
}

// Held reports whether anyone has the lock at path.
func Held(path string) (bool, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // in a tenant's directory it may be a pipe
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer f.Close()
	held, err := probe(f)
	if err != nil {
		return false, &fs.PathError{Op: "test lock", Path: path, Err: err}
	}
	return held, nil
}
