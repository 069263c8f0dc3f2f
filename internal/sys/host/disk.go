// Package host reads what the host has to offer.
package host

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// FreeDisk gives the bytes that an ordinary user may still write under dir.
func FreeDisk(dir string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(st.Bavail * uint64(st.Bsize)), nil
}
