package sentry

import (
	"errors"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"sbx/pkg/driver/gvisor/internal/diskfs"
)

// allocateOnDisk passes the flags of fallocate on to the disk. gVisor refuses
// them all, and must go on doing so for its own file systems, which ignore them.
func allocateOnDisk(fallocate kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		file, mode, off, length := t.GetFile(args[0].Int()), args[1].Uint(), args[2].Int64(), args[3].Int64()
		if file == nil {
			return 0, nil, linuxerr.EBADF
		}
		defer file.DecRef(t)
		switch {
		case off < 0 || length <= 0:
			return 0, nil, linuxerr.EINVAL
		case !file.IsWritable() || !diskfs.Holds(t, file):
			return fallocate(t, number, args)
		}
		err := file.Allocate(t, uint64(mode), uint64(off), uint64(length))
		if errors.Is(err, linuxerr.ErrExceedsFileSizeLimit) {
			_ = t.SendSignal(kernel.SignalInfoNoInfo(linux.SIGXFSZ, t, t)) // It fails only for a queue that is full.
			err = linuxerr.EFBIG
		}
		return 0, nil, err
	}
}
