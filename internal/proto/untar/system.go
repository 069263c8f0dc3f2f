package untar

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// A System is what extraction needs of a kernel. Each name is one step from an
// open directory and is never followed. Failures are of the type [unix.Errno].
type System interface {
	// OpenDirectory gives ENOTDIR for a symbolic link.
	OpenDirectory(parent int, name string) (int, error)
	// Create opens a new file for writing, or gives EEXIST.
	Create(parent int, name string, mode uint32) (int, error)
	Write(fd int, p []byte) (int, error)
	Close(fd int)

	Mkdir(parent int, name string, mode uint32) error
	Symlink(target string, parent int, name string) error
	Link(sourceParent int, source string, parent int, name string) error
	Unlink(parent int, name string) error

	// Chown changes the open file fd if name is empty.
	Chown(fd int, name string, uid, gid int) error
	// Chmod takes the name "." for an open directory, and an empty one for an open file.
	Chmod(fd int, name string, mode uint32) error
	SetTime(parent int, name string, when time.Time) error
}

// calls is the System of a process.
type calls struct{}

func (calls) OpenDirectory(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (calls) Create(parent int, name string, mode uint32) (int, error) {
	return unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
}

func (calls) Write(fd int, p []byte) (int, error) { return unix.Write(fd, p) }
func (calls) Close(fd int)                        { unix.Close(fd) }

func (calls) Mkdir(parent int, name string, mode uint32) error {
	return unix.Mkdirat(parent, name, mode)
}

func (calls) Symlink(target string, parent int, name string) error {
	return unix.Symlinkat(target, parent, name)
}

func (calls) Link(sourceParent int, source string, parent int, name string) error {
	return unix.Linkat(sourceParent, source, parent, name, 0)
}

func (calls) Unlink(parent int, name string) error { return unix.Unlinkat(parent, name, 0) }

func (calls) Chown(fd int, name string, uid, gid int) error {
	if name == "" {
		return unix.Fchown(fd, uid, gid)
	}
	return unix.Fchownat(fd, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}

func (calls) Chmod(fd int, name string, mode uint32) error {
	if name == "" {
		return unix.Fchmod(fd, mode)
	}
	return unix.Fchmodat(fd, name, mode, 0)
}

func (calls) SetTime(parent int, name string, when time.Time) error {
	t := unix.Timespec{Sec: when.Unix(), Nsec: int64(when.Nanosecond())}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

// A descriptor saves the system calls with which os.File probes a new file.
type descriptor struct {
	sys System
	fd  int
}

func (d descriptor) Write(p []byte) (written int, _ error) {
	for written < len(p) {
		n, err := d.sys.Write(d.fd, p[written:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return written, err
		}
		written += max(n, 0)
	}
	return written, nil
}
