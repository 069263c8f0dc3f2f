package daemon

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// DropInheritedFiles closes the descriptors above 2 that came from the shell
// of whoever needed a daemon first. Held for days, one could keep a pipe open
// or a flock(1) lock taken. They are those without close-on-exec, which Go sets on all of its own.
func DropInheritedFiles() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		fd, err := strconv.Atoi(e.Name())
		if err != nil || fd <= 2 {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
