package host

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// DiskSize gives the bytes of the whole file system that dir is on.
func DiskSize(dir string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(st.Blocks * uint64(st.Bsize)), nil
}
