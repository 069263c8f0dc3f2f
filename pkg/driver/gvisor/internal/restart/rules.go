package restart

import (
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	syscalls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// A rule says how to go on with one kind of call. Without one, a call that a capture interrupted starts again.
type rule struct {
	// rest gives the steps that are left when a step has succeeded with the result n.
	rest restFunc
	// timeout gives how long the call may wait, if that is positive.
	timeout timeoutFunc
	// expired is the error of a call whose time has run out with nothing done.
	expired error
	// ignoresTimeout says that gVisor would wait for ever, so the timeout is always ours to keep.
	ignoresTimeout bool
}

// ruleOf leaves out poll, select, futex and the sleeps, which keep their own time.
func ruleOf(number uintptr) rule {
	receiving := rule{timeout: socketTimeout(socket.Socket.RecvTimeout), expired: linuxerr.EAGAIN}
	sending := rule{timeout: socketTimeout(socket.Socket.SendTimeout), expired: linuxerr.EAGAIN}
	switch number {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2:
		return receiving
	case unix.SYS_RECVFROM:
		return receiving.with(ifWaitingForAll(3, restOfBuffer))
	case unix.SYS_RECVMSG:
		return receiving.with(ifWaitingForAll(2, restOfMessage(unix.SYS_RECVFROM)))
	case unix.SYS_RECVMMSG:
		receiving.timeout = firstTimeout(timespecIn(4), receiving.timeout)
		return receiving.with(ifBlocking(3, restOfMessages(unix.SYS_RECVMSG)))
	case unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		receiving.ignoresTimeout = true
		return receiving
	case unix.SYS_CONNECT:
		return rule{timeout: sending.timeout, expired: linuxerr.EINPROGRESS, ignoresTimeout: true}
	case unix.SYS_WRITE:
		return sending.with(ifStream(restOfBuffer))
	case unix.SYS_WRITEV, unix.SYS_PWRITEV2:
		return sending.with(ifStream(restOfVector))
	case unix.SYS_SENDTO:
		return sending.with(ifBlocking(3, restOfBuffer))
	case unix.SYS_SENDMSG:
		return sending.with(ifBlocking(2, restOfMessage(unix.SYS_SENDTO)))
	case unix.SYS_SENDMMSG:
		return sending.with(ifBlocking(3, restOfMessages(unix.SYS_SENDMSG)))
	case unix.SYS_SENDFILE:
		return rule{rest: restOfCount(3)}
	case unix.SYS_COPY_FILE_RANGE:
		return rule{rest: restOfCount(4)}
	case sysEpollWait, unix.SYS_EPOLL_PWAIT:
		return rule{timeout: func(_ *kernel.Task, s step) time.Duration { return time.Duration(int32(s.args[3])) * time.Millisecond }}
	case unix.SYS_EPOLL_PWAIT2:
		return rule{timeout: timespecIn(3)}
	case unix.SYS_SEMTIMEDOP:
		return rule{timeout: timespecIn(3), expired: linuxerr.EAGAIN}
	case unix.SYS_RT_SIGTIMEDWAIT:
		return rule{timeout: timespecIn(2), expired: linuxerr.EAGAIN}
	case unix.SYS_IO_GETEVENTS:
		return rule{timeout: timespecIn(4), rest: restOfEvents}
	}
	return rule{}
}

type restFunc = func(t *kernel.Task, s step, n uintptr) []step

type timeoutFunc = func(t *kernel.Task, s step) time.Duration

func (r rule) with(rest restFunc) rule {
	r.rest = rest
	return r
}

// inspect gives the zero value if the step's descriptor is not open.
func inspect[T any](t *kernel.Task, s step, look func(*vfs.FileDescription) T) (value T) {
	if file := t.GetFile(int32(s.args[0])); file != nil {
		defer file.DecRef(t)
		value = look(file)
	}
	return value
}

func socketTimeout(get func(socket.Socket) int64) timeoutFunc {
	return func(t *kernel.Task, s step) time.Duration {
		return inspect(t, s, func(file *vfs.FileDescription) time.Duration {
			if sock, ok := file.Impl().(socket.Socket); ok && blocks(file) {
				return time.Duration(get(sock))
			}
			return 0
		})
	}
}

func timespecIn(arg int) timeoutFunc {
	return func(t *kernel.Task, s step) time.Duration {
		var limit linux.Timespec
		if second(limit.CopyIn(t, hostarch.Addr(s.args[arg]))) != nil {
			return 0
		}
		return time.Duration(limit.ToNsecCapped())
	}
}

func firstTimeout(a, b timeoutFunc) timeoutFunc {
	return func(t *kernel.Task, s step) time.Duration {
		if limit := a(t, s); limit > 0 {
			return limit
		}
		return b(t, s)
	}
}

func blocks(file *vfs.FileDescription) bool { return file.StatusFlags()&linux.O_NONBLOCK == 0 }

// ifStream leaves out regular files. A write to one is short only at a limit, and the next would raise SIGXFSZ.
func ifStream(rest restFunc) restFunc {
	return func(t *kernel.Task, s step, n uintptr) []step {
		if !inspect(t, s, func(file *vfs.FileDescription) bool { return blocks(file) && file.Epollable() }) {
			return nil
		}
		return rest(t, s, n)
	}
}

func ifBlocking(flagsArg int, rest restFunc) restFunc {
	return func(t *kernel.Task, s step, n uintptr) []step {
		if s.args[flagsArg]&linux.MSG_DONTWAIT != 0 || !inspect(t, s, blocks) {
			return nil
		}
		return rest(t, s, n)
	}
}

func ifWaitingForAll(flagsArg int, rest restFunc) restFunc {
	isStream := func(file *vfs.FileDescription) bool {
		sock, ok := file.Impl().(socket.Socket)
		if !ok {
			return false
		}
		_, kind, _ := sock.Type()
		return kind == linux.SOCK_STREAM
	}
	return ifBlocking(flagsArg, func(t *kernel.Task, s step, n uintptr) []step {
		if s.args[flagsArg]&(linux.MSG_WAITALL|linux.MSG_PEEK) != linux.MSG_WAITALL || !inspect(t, s, isStream) {
			return nil
		}
		return rest(t, s, n)
	})
}

func restOfCount(arg int) restFunc {
	return func(_ *kernel.Task, s step, n uintptr) []step {
		if s.args[arg] = min(s.args[arg], uintptr(linux.MAX_RW_COUNT)); n >= s.args[arg] {
			return nil
		}
		s.args[arg] -= n
		return []step{s}
	}
}

func restOfBuffer(t *kernel.Task, s step, n uintptr) []step {
	s.args[1] += n
	return restOfCount(2)(t, s, n)
}

func restOfVector(t *kernel.Task, s step, n uintptr) []step {
	return eachBuffer(t, step{number: unix.SYS_WRITE, args: [6]uintptr{s.args[0]}}, s.args[1], s.args[2], n)
}

// restOfMessage needs no address or control data, which went with the first byte.
func restOfMessage(simple uintptr) restFunc {
	return func(t *kernel.Task, s step, n uintptr) []step {
		var header syscalls.MessageHeader64
		if second(header.CopyIn(t, hostarch.Addr(s.args[1]))) != nil {
			return nil
		}
		like := step{number: simple, args: [6]uintptr{0: s.args[0], 3: s.args[2] &^ linux.MSG_CMSG_CLOEXEC}, countAt: s.countAt}
		return eachBuffer(t, like, uintptr(header.Iov), uintptr(header.IovLen), n)
	}
}

// eachBuffer gives a step for each buffer of a vector after its first n bytes, since the vector is not ours to change.
func eachBuffer(t *kernel.Task, like step, vector, count, n uintptr) (steps []step) {
	buffers, err := t.CopyInIovecs(hostarch.Addr(vector), int(count))
	if err != nil {
		return nil
	}
	for buffers = buffers.DropFirst64(int64(n)); !buffers.IsEmpty(); buffers = buffers.Tail() {
		if buffer := buffers.Head(); buffer.Length() > 0 {
			like.args[1], like.args[2] = uintptr(buffer.Start), uintptr(buffer.Length())
			steps = append(steps, like)
		}
	}
	return steps
}

// restOfMessages first finishes the last message that was counted, which on a stream may be a part.
func restOfMessages(single uintptr) restFunc {
	headerSize := uintptr(new(syscalls.MessageHeader64).SizeBytes())
	entrySize := headerSize + 8
	return func(t *kernel.Task, s step, n uintptr) (steps []step) {
		if n > 0 {
			header := s.args[1] + (n-1)*entrySize
			last := step{number: single, args: [6]uintptr{s.args[0], header, s.args[3]}, countAt: hostarch.Addr(header + headerSize)}
			var length primitive.Uint32
			if second(length.CopyIn(t, last.countAt)) == nil {
				steps = ruleOf(single).rest(t, last, uintptr(length))
			}
		}
		if count := min(uintptr(uint32(s.args[2])), linux.UIO_MAXIOV); n < count {
			s.args[1], s.args[2] = s.args[1]+n*entrySize, count-n
			steps = append(steps, s)
		}
		return steps
	}
}

func restOfEvents(_ *kernel.Task, s step, n uintptr) []step {
	if n >= s.args[1] {
		return nil
	}
	s.args[1], s.args[2], s.args[3] = s.args[1]-n, s.args[2]-n, s.args[3]+n*uintptr(linux.IOEventSize)
	return []step{s}
}
