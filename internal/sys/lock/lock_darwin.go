package lock

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func take(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// probe has to take the lock for a moment. No workspace runs here, whose start that could fail.
func probe(f *os.File) (held bool, _ error) {
	if err := take(f); !errors.Is(err, unix.EAGAIN) {
		return false, err
	}
	return true, nil
}
