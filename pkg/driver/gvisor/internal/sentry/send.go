package sentry

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	socketcontrol "gvisor.dev/gvisor/pkg/sentry/socket/control"
	syscalls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
	"gvisor.dev/gvisor/pkg/usermem"
)

// sendTimed gives a write to a socket the timeout for sending. gVisor takes the
// one for receiving, which cuts writes short in a program that set only that.
func sendTimed(write kernel.SyscallFn, vector bool) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		file := t.GetFile(args[0].Int())
		if file == nil {
			return 0, nil, linuxerr.EBADF
		}
		defer file.DecRef(t)
		s, ok := file.Impl().(socket.Socket)
		if !ok || s.SendTimeout() == s.RecvTimeout() || s.SendTimeout() < 0 || file.StatusFlags()&linux.O_NONBLOCK != 0 {
			return write(t, number, args)
		}
		source := t.SingleIOSequence
		if vector {
			source = t.IovecsIOSequence
		}
		src, err := source(args[1].Pointer(), int(args[2].SizeT()), usermem.IOOpts{})
		if err != nil {
			return 0, nil, err
		}
		timeout := time.Duration(s.SendTimeout())
		deadline := t.Kernel().MonotonicClock().Now().Add(timeout)
		n, failure := s.SendMsg(t, src, nil, 0, timeout > 0, deadline, socket.ControlMessages{Unix: socketcontrol.New(t, s)})
		return uintptr(n), nil, syscalls.HandleIOError(t, n != 0, failure.ToError(), linuxerr.ERESTARTSYS, "write", file)
	}
}

// sendInOrder ends sendmmsg at a message that was sent in part. gVisor goes on to the next, which leaves a gap in a stream.
func sendInOrder(send kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (sent uintptr, _ *kernel.SyscallControl, _ error) {
		var header syscalls.MessageHeader64
		count := uintptr(min(args[2].Uint(), linux.UIO_MAXIOV))
		if count <= 1 {
			return send(t, number, args)
		}
		for args[2].Value = 1; sent < count; args[1].Value += uintptr(header.SizeBytes()) + 8 {
			if _, _, err := send(t, number, args); err != nil && sent == 0 {
				return 0, nil, err
			} else if err != nil {
				break
			}
			sent++
			// The call has just used all this memory.
			var length uint32
			_, _ = header.CopyIn(t, args[1].Pointer())
			_, _ = primitive.CopyUint32In(t, args[1].Pointer()+hostarch.Addr(header.SizeBytes()), &length)
			if buffers, _ := t.CopyInIovecs(hostarch.Addr(header.Iov), int(header.IovLen)); int64(length) < buffers.NumBytes() {
				break
			}
		}
		return sent, nil, nil
	}
}

// noFlags is for a call that cannot ask for MSG_NOSIGNAL.
const noFlags = -1

// signalBrokenStream raises SIGPIPE for a socket, as gVisor does only for a
// pipe. Node gives its children sockets for their output, and one that ignores its errors would write for ever.
func signalBrokenStream(send kernel.SyscallFn, flagsArg int) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := send(t, number, args)
		if !linuxerr.Equals(linuxerr.EPIPE, err) || flagsArg != noFlags && args[flagsArg].Int()&linux.MSG_NOSIGNAL != 0 {
			return result, control, err
		}
		if file := t.GetFile(args[0].Int()); file != nil {
			defer file.DecRef(t)
			if s, ok := file.Impl().(socket.Socket); ok {
				if _, kind, _ := s.Type(); kind == linux.SOCK_STREAM {
					_ = t.SendSignal(kernel.SignalInfoNoInfo(linux.SIGPIPE, t, t)) // A task can always signal itself.
				}
			}
		}
		return result, control, err
	}
}
