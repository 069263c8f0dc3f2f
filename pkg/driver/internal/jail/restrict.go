package jail

import (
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
// It also forbids new sockets, since Landlock would let one reach the daemon's.
func filterCalls() error {
	log.SetLevel(log.Warning)
	rules := func(all map[uintptr]seccomp.SyscallRule, errno unix.Errno) seccomp.RuleSet {
		return seccomp.RuleSet{Rules: seccomp.MakeSyscallRules(all), Action: seccomp.ReturnError.Code(uint16(errno))}
	}
	program := seccomp.Program{
		RuleSets: []seccomp.RuleSet{
			rules(map[uintptr]seccomp.SyscallRule{unix.SYS_OPENAT: seccomp.PerArg{seccomp.AnyValue{}, seccomp.AnyValue{}, seccomp.EqualTo(unix.O_RDWR)}}, 0),
			// Half of a pair of datagram sockets can send to any address.
			rules(map[uintptr]seccomp.SyscallRule{unix.SYS_SOCKET: seccomp.MatchAll{}, unix.SYS_SOCKETPAIR: seccomp.MatchAll{}}, unix.EACCES),
			// A ring can make sockets too. QEMU does without one.
			rules(map[uintptr]seccomp.SyscallRule{unix.SYS_IO_URING_SETUP: seccomp.MatchAll{}}, unix.ENOSYS),
		},
		Options: seccomp.ProgramOptions{DefaultAction: seccomp.Allow, BadArchAction: seccomp.KillProcess, SkipOptimizations: true},
	}
	return program.Install(nil)
}
