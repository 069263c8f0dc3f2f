package sentry

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	filter "gvisor.dev/gvisor/runsc/boot/filter/config"
)

// confine leaves the process, which already has namespaces of its own, with
// an empty root and little more than the system calls that runsc allows itself
// when it has no access to host files.
func confine(jail int, p platform.Platform) error {
	_ = time.Local.String() // Reads the zone while that can be done.
	if err := errors.Join(unix.Fchdir(jail), unix.Chroot("."), unix.Close(jail)); err != nil {
		return fmt.Errorf("enter an empty root: %w", err)
	}
	// Both capabilities stay, over this user namespace alone. Without one the
	// kernel could not trace its guest's processes, and the filter forbids the other's use.
	opts := filter.Options{Platform: p.SeccompInfo(), ControllerFD: 1<<31 - 1, CgoEnabled: hasCgo()}
	allow, deny := filter.Rules(opts)
	allow.Merge(seccomp.MakeSyscallRules(map[uintptr]seccomp.SyscallRule{
		unix.SYS_RECVMSG: seccomp.PerArg{seccomp.AnyValue{}, seccomp.AnyValue{}, seccomp.EqualTo(unix.MSG_CMSG_CLOEXEC)},
		unix.SYS_SENDMSG: seccomp.PerArg{seccomp.AnyValue{}, seccomp.AnyValue{}, seccomp.EqualTo(unix.MSG_NOSIGNAL)},
	}))
	if opts.CgoEnabled {
		allow.Add(unix.SYS_BRK, seccomp.MatchAll{}) // The C library allocates for each new thread.
	}
	// The layers are shared with other workspaces, so not even their times may change.
	allow.Remove(unix.SYS_UTIMENSAT)
	program := seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: deny}, {Rules: allow, Action: seccomp.Allow}},
		Options:  filter.SeccompOptions(opts),
	}
	program.Options.SkipOptimizations = true
	if err := program.Install(nil); err != nil {
		return fmt.Errorf("install the system call filter: %w", err)
	}
	return nil
}

// hasCgo asks the runtime, which refuses this call when the C library may have threads of its own.
func hasCgo() bool {
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0)
	return errno == unix.ENOTSUP
}
