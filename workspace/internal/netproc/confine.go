package netproc

import (
	"fmt"
	"net"
	"os"
	"time"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/seccomp"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"sbx/internal/sys/confine"
	"sbx/internal/sys/hostnet"
)

// confineSelf leaves the process able to read the host's network settings and to make IP connections.
// It can write no file, run no program, reach no Unix socket that it was not given, and signal no other process.
func confineSelf() error {
	_ = time.Local.String() // Reads the zone while that can be done.
	// The C library's resolver loads modules and asks daemons.
	net.DefaultResolver.PreferGo = true

	// With cgo this lists the threads in /proc, so it comes first.
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("drop its capabilities: %w", err)
	}

	// A rule holds for an inode, and /proc makes new ones for what nobody has open. So this is never closed.
	const sockets = "/proc/self/net"
	if _, err := unix.Open(sockets, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return &os.PathError{Op: "open", Path: sockets, Err: err}
	}
	rules := []landlock.Rule{confine.Readable(sockets)}
	for _, path := range hostnet.Paths() {
		rules = append(rules, confine.Readable(path))
	}
	// The filter does most of the same on a kernel without Landlock, but lets any file be read.
	if err := landlock.V3.BestEffort().RestrictPaths(rules...); err != nil {
		return fmt.Errorf("restrict its files: %w", err)
	}
	log.SetLevel(log.Warning)
	filter := seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: allowedCalls(), Action: seccomp.Allow}},
		// Libraries fall back on older calls after this error.
		Options: seccomp.ProgramOptions{DefaultAction: seccomp.ReturnError.Code(uint16(unix.ENOSYS)), BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	return filter.Install(nil)
}

// dropCapabilities keeps root's process from changing the host's routes.
func dropCapabilities() error {
	if os.Geteuid() != 0 {
		return nil
	}
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0); errno != 0 {
		return errno
	}
	return nil
}

func allowedCalls() seccomp.SyscallRules {
	type is = seccomp.EqualTo
	var anything seccomp.AnyValue
	const socketType, writing = 0xf, unix.O_ACCMODE | unix.O_CREAT | unix.O_TRUNC
	rules := seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_CLONE:  seccomp.PerArg{seccomp.MaskedEqual(unix.CLONE_THREAD, unix.CLONE_THREAD)},
		unix.SYS_TGKILL: seccomp.PerArg{is(os.Getpid())},
		unix.SYS_OPENAT: seccomp.PerArg{anything, anything, seccomp.MaskedEqual(writing, 0)},
		unix.SYS_SOCKET: seccomp.Or{
			seccomp.PerArg{is(unix.AF_INET)}, seccomp.PerArg{is(unix.AF_INET6)}, seccomp.PerArg{is(unix.AF_NETLINK), anything, is(unix.NETLINK_ROUTE)},
		},
		// Half of a pair of datagram sockets could send to any address.
		unix.SYS_SOCKETPAIR: seccomp.PerArg{is(unix.AF_UNIX), seccomp.MaskedEqual(socketType, unix.SOCK_STREAM)},
		unix.SYS_FCNTL: seccomp.Or{
			seccomp.PerArg{anything, is(unix.F_GETFL)}, seccomp.PerArg{anything, is(unix.F_SETFL)},
			seccomp.PerArg{anything, is(unix.F_SETFD)}, seccomp.PerArg{anything, is(unix.F_DUPFD_CLOEXEC)},
		},
	})
	for _, call := range []uintptr{
		// Go's runtime, and the C library's threads in a build with cgo.
		unix.SYS_BRK, unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT,
		unix.SYS_EVENTFD2, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_FUTEX, unix.SYS_GETPID, unix.SYS_GETRANDOM, unix.SYS_GETTID,
		unix.SYS_GETTIMEOFDAY, unix.SYS_MADVISE, unix.SYS_MMAP, unix.SYS_MPROTECT, unix.SYS_MUNMAP, unix.SYS_NANOSLEEP, unix.SYS_RESTART_SYSCALL,
		unix.SYS_RSEQ, unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SCHED_YIELD,
		unix.SYS_SET_ROBUST_LIST, unix.SYS_SIGALTSTACK, unix.SYS_UNAME,
		// Files, and the link.
		unix.SYS_CLOSE, unix.SYS_FSTAT, unix.SYS_GETDENTS64, unix.SYS_LSEEK, unix.SYS_NEWFSTATAT, unix.SYS_PREAD64, unix.SYS_READ,
		unix.SYS_READLINKAT, unix.SYS_WRITE, unix.SYS_WRITEV,
		// Sockets. Netlink needs bind, and nothing listens.
		unix.SYS_BIND, unix.SYS_CONNECT, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKNAME, unix.SYS_GETSOCKOPT, unix.SYS_RECVFROM,
		unix.SYS_RECVMSG, unix.SYS_SENDMSG, unix.SYS_SENDTO, unix.SYS_SETSOCKOPT, unix.SYS_SHUTDOWN,
	} {
		rules.Set(call, seccomp.MatchAll{})
	}
	return rules
}
