package durable

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Revoke comes before a file that a runtime has written is shared. Linux cannot take a descriptor
// away, so if any process can still write to the file, a copy takes its name.
func Revoke(path string) error {
	if !writable(path) {
		return nil
	}
	next := path + ".revoked"
	defer os.Remove(next)
	// NFS refuses leases for reasons of its own. Then nothing can be told, and no copy would be any surer.
	if err := os.WriteFile(next, nil, 0o600); err != nil || writable(next) {
		return err
	}
	if err := os.Remove(next); err != nil {
		return err
	}
	if err := Copy(path, next); err != nil {
		return err
	}
	if err := Sync(next); err != nil {
		return err
	}
	return errors.Join(os.Rename(next, path), Sync(filepath.Dir(path)))
}

// writable asks for a read lease. The kernel refuses one while a file is open for
// writing anywhere, even if only a mapping or a message in a socket holds it.
func writable(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	// Closing would not end the lease if a child that is being started has the descriptor too.
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return errors.Is(err, unix.EAGAIN)
}
