package lock

import (
	"os"

	"golang.org/x/sys/unix"
)

func take(f *os.File) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

func probe(f *os.File) (held bool, _ error) {
	asked := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &asked)
	return asked.Type != unix.F_UNLCK, err
}
