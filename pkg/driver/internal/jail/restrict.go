package jail

import (
	"math"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/seccomp"

	"sbx/internal/sys/confine"
)

// restrictTo is what stands in for a root of its own. Landlock has no say over
// a file in memory, so one that would be copied needs no rule.
func restrictTo(files []File) error {
	var rules []landlock.Rule
	for _, f := range files {
		switch f.Access {
		case Read, Run:
			rules = append(rules, confine.Readable(f.Source))
		case Device:
			rules = append(rules, landlock.RWFiles(f.Source).WithIoctlDev())
		}
	}
	return landlock.V6.BestEffort().Restrict(rules...)
}

// filterCalls serves QEMU, which maps its image of RAM privately and yet, before
// 8.2, insists on opening it for writing. Other workspaces share that file. An
// "error" of zero has the call return descriptor 0, which is the image opened for reading.
// QEMU opens everything else with O_CLOEXEC.
//
// It also forbids what neither Landlock nor a descriptor's access has a say in: new
// sockets, of which one could reach the daemon's, and changes to a file's mode, owner and times.
func filterCalls() error {
	failWith := func(errno unix.Errno, calls ...uintptr) seccomp.RuleSet {
		set := seccomp.RuleSet{Rules: seccomp.NewSyscallRules(), Action: seccomp.ReturnError.Code(uint16(errno))}
		for _, call := range calls {
			set.Rules.Set(call, seccomp.MatchAll{})
		}
		return set
	}
	const largeFile = 0x8000 // which musl adds
	image, forWriting := failWith(0), seccomp.MaskedEqual(math.MaxUint32&^largeFile, unix.O_RDWR)
	image.Rules.Set(unix.SYS_OPENAT, seccomp.PerArg{seccomp.AnyValue{}, seccomp.AnyValue{}, forWriting})
	for _, call := range oldOpenCalls {
		image.Rules.Set(call, seccomp.PerArg{seccomp.AnyValue{}, forWriting})
	}
	log.SetLevel(log.Warning)
	program := seccomp.Program{
		RuleSets: []seccomp.RuleSet{
			image,
			// Half of a pair of datagram sockets can send to any address.
			failWith(unix.EACCES, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR),
			failWith(unix.EPERM, append(oldChangeCalls,
				unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
				unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT)...),
			// A ring could do all of that too. QEMU does without one.
			failWith(unix.ENOSYS, unix.SYS_IO_URING_SETUP),
		},
		Options: seccomp.ProgramOptions{DefaultAction: seccomp.Allow, BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	return program.Install(nil)
}
