package jail

import "golang.org/x/sys/unix"

// The system calls that only older architectures have. musl opens files with the first.
var (
	oldOpenCalls   = []uintptr{unix.SYS_OPEN}
	oldChangeCalls = []uintptr{unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
)
