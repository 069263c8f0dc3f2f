package filecopy

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// TemporaryPrefix starts the name of a file that will be renamed once it is whole.
const TemporaryPrefix = ".sbx-cp-"

// permissions leaves out the setuid, setgid and sticky bits. The umask applies too.
func permissions(header *tar.Header) uint32 { return uint32(header.Mode) & 0o777 }

// replace has create make a file under a temporary name, and then renames it.
// old is nil unless a regular file is being replaced.
func (u *unpacker) replace(base, name string, create func(temporary string, old *unix.Stat_t) error) error {
	dir, old := u.here().fd, new(unix.Stat_t)
	if err := unix.Fstatat(dir, base, old, unix.AT_SYMLINK_NOFOLLOW); err != nil || old.Mode&unix.S_IFMT == unix.S_IFLNK {
		old = nil
	} else if old.Mode&unix.S_IFMT != unix.S_IFREG {
		return inTheWay(name)
	}
	temporary := TemporaryPrefix + rand.Text()
	err := create(temporary, old)
	if err == nil {
		err = unix.Renameat(dir, temporary, dir, base)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, temporary, 0) // it may never have been made
	}
	return err
}

func (u *unpacker) writeFile(header *tar.Header, temporary string, old *unix.Stat_t) error {
	mode := permissions(header)
	if old != nil {
		// A private file stays private.
		mode &^= 0o066 &^ uint32(old.Mode) //nolint:unconvert // its type varies
	}
	fd, err := unix.Openat(u.here().fd, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), temporary)
	if _, err = u.copy(f, u.archive); err == nil && old != nil {
		_ = f.Chown(int(old.Uid), int(old.Gid)) // only root can
		// Or a crash could leave neither the old contents nor the new.
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	u.setTime(temporary, header)
	return err
}

// setTime is a courtesy that not every file system has.
func (u *unpacker) setTime(base string, header *tar.Header) {
	if at, err := unix.TimeToTimespec(header.ModTime); err == nil {
		_ = unix.UtimesNanoAt(u.here().fd, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	}
}
