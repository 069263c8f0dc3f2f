package sentry

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"sbx/pkg/driver/gvisor/internal/netns"
	"sbx/pkg/driver/gvisor/internal/restart"
	"sbx/pkg/driver/gvisor/internal/sysstat"
	"sbx/pkg/driver/gvisor/internal/watchpoint"
)

// threadsEach is how many threads a guest may have for each process that it may have.
const threadsEach = 8

// amendSyscalls changes the system calls that sbx needs to differ from gVisor's.
func amendSyscalls(memoryBytes int64, watchpoints *watchpoint.Table) {
	table, _ := kernel.LookupSyscallTable(abi.Linux, arch.Host)
	for number, call := range table.Table {
		switch is := func(names ...string) bool { return slices.Contains(names, call.Name) }; {
		case is("clone", "clone3", "fork", "vfork"):
			call.Fn = limited(call.Fn, int(max(512, memoryBytes/(2*processBytes))))
		case is("accept", "accept4", "connect", "recvfrom", "recvmsg", "recvmmsg", "open", "openat", "openat2", "creat"):
			call.Fn = restarted(call.Fn)
		case is("fallocate"):
			call.Fn = restarted(allocateOnDisk(call.Fn))
		case is("setsockopt"):
			call.Fn = netns.KeepTables(call.Fn)
		case is("getsockopt"):
			call.Fn = netns.ShowTables(call.Fn)
		case is("write", "writev"):
			call.Fn = signalBrokenStream(sendTimed(call.Fn, is("writev")), noFlags)
		case is("sendmsg"):
			call.Fn = signalBrokenStream(call.Fn, 2)
		case is("sendto"):
			call.Fn = signalBrokenStream(call.Fn, 3)
		case is("sendmmsg"):
			call.Fn = signalBrokenStream(sendInOrder(call.Fn), 3)
		case is("sendfile"):
			call.Fn = signalBrokenStream(call.Fn, noFlags)
		case is("futex", "restart_syscall"):
			call.Fn = keepWake(call.Fn)
		case is("signalfd", "signalfd4"):
			call.Fn = sameDescriptor(call.Fn)
		case is("ptrace"):
			call.Fn = watchpoints.Ptrace(call.Fn)
		case is("sysinfo"):
			call.Fn = sysstat.Sysinfo(call.Fn)
		case is("mmap"):
			call.Fn = mapWithin(yieldSlack(call.Fn, false), uint64(memoryBytes))
		case is("munmap", "mprotect", "pkey_mprotect", "madvise", "mremap", "shmat"):
			call.Fn = yieldSlack(call.Fn, is("mremap", "shmat"))
		case is("brk"):
			call.Fn = breakWithin(keepSlack, uint64(memoryBytes))
		}
		table.Table[number] = call
	}
	restart.Install(table)
	table.Init()
}

// limited makes fork fail before a guest takes too much of the host, where
// each of its processes is one too. Root is held to it, unlike to an rlimit.
// The agent is not, so that a command can still come to the rescue.
func limited(fork kernel.SyscallFn, limit int) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		all := t.Kernel().RootPIDNamespace()
		if tasks := all.NumTasks(); tasks >= limit && t.ThreadGroup() != t.Kernel().GlobalInit() &&
			(tasks >= threadsEach*limit || len(all.ThreadGroups()) >= limit) {
			return 0, nil, linuxerr.EAGAIN
		}
		return fork(t, number, args)
	}
}

// mapWithin refuses a single request for more memory than the guest has, as
// Linux does by default. One system call can fill all of such a mapping, and
// no signal ends it, so the out-of-memory killer would come too late.
func mapWithin(mmap kernel.SyscallFn, limit uint64) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		length, protection, flags := args[1].Uint64(), args[2].Int(), args[3].Int()
		if length > limit && protection&linux.PROT_WRITE != 0 && flags&(linux.MAP_ANONYMOUS|linux.MAP_NORESERVE) == linux.MAP_ANONYMOUS {
			return 0, nil, linuxerr.ENOMEM
		}
		return mmap(t, number, args)
	}
}

// breakWithin is mapWithin for the heap, which malloc tries next.
func breakWithin(brk kernel.SyscallFn, limit uint64) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		end, control, err := brk(t, number, arch.SyscallArguments{})
		if args[0].Uint64() > uint64(end)+limit {
			return end, control, err // which is how it fails
		}
		return brk(t, number, args)
	}
}

// restarted lets a wait go on after a stop, or after a handler with SA_RESTART,
// as it does in Linux. gVisor fails these with EINTR.
func restarted(wait kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := wait(t, number, args)
		if linuxerr.Equals(linuxerr.EINTR, err) {
			err = linuxerr.ERESTARTSYS
		}
		return result, control, err
	}
}

// keepWake lets a futex's wake count when a signal or a capture comes at the
// same moment. gVisor would start the wait again, and the wake would be lost.
func keepWake(wait kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := wait(t, number, args)
		select {
		case <-t.FutexWaiter().C:
			return 0, nil, nil
		default:
			return result, control, err
		}
	}
}

// sameDescriptor makes a change of a signalfd's mask give that descriptor, where gVisor gives standard input.
func sameDescriptor(signalfd kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		fd, control, err := signalfd(t, number, args)
		if err == nil && args[0].Int() >= 0 {
			fd = uintptr(args[0].Int())
		}
		return fd, control, err
	}
}
