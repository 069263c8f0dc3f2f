package meter

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// statFile names a file by its birth too, since a file system hands a freed inode out again at once.
func statFile(path string) (name string, bytes int64, written time.Time, _ error) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_BLOCKS|unix.STATX_MTIME, &st)
	name = strconv.FormatUint(st.Ino, 36) + "." + strconv.FormatUint(uint64(st.Btime.Nsec), 36)
	return name, int64(st.Blocks) * 512, time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)), err
}
