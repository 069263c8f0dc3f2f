package pty

import (
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

const deadEvents = waiter.ReadableEvents | waiter.WritableEvents | waiter.EventErr | waiter.EventHUp

// A replica is the end that programs run on.
type replica struct {
	file
	hangUpsAtOpen int
	// halfWay says that a write is waiting for room for the rest of its bytes.
	halfWay atomicbitops.Bool

	// A timed read that a capture interrupts leaves its deadline here for its restart. The terminal's lock guards both.
	interrupted kernel.ThreadID
	deadline    ktime.Time
}

// OpenTTY also serves /dev/tty.
func (t *terminal) OpenTTY(ctx context.Context, mount *vfs.Mount, d *vfs.Dentry, opts vfs.OpenOptions) (_ *vfs.FileDescription, err error) {
	r := &replica{file: file{terminal: t}}
	t.change(func() {
		switch {
		case t.masterClosed.Load():
			err = linuxerr.ENXIO
		case t.locked:
			err = linuxerr.EIO
		case t.exclusive[replicaEnd] && !isAdmin(ctx):
			err = linuxerr.EBUSY
		default:
			t.replicas, t.deserted, r.hangUpsAtOpen = t.replicas+1, false, t.hangUps
		}
	})
	if err != nil {
		return nil, err
	}
	if err := r.init(ctx, r, &t.node.locks, mount, d, opts); err != nil {
		r.Release(ctx)
		return nil, err
	}
	if task := kernel.TaskFromContext(ctx); task != nil && opts.Flags&linux.O_NOCTTY == 0 && r.vfsfd.IsReadable() {
		_ = t.control(task, false, true) // Most processes that open a terminal cannot take it.
	}
	return &r.vfsfd, nil
}

func isAdmin(ctx context.Context) bool {
	return auth.CredentialsFromContext(ctx).HasRootCapability(linux.CAP_SYS_ADMIN)
}

func (r *replica) Release(context.Context) {
	var last bool
	r.change(func() {
		r.replicas--
		last = r.replicas == 0
		r.deserted = last
	})
	if last && r.masterClosed.Load() {
		r.node.dir.remove(r.terminal)
	}
}

func (r *replica) blocks() bool { return r.vfsfd.StatusFlags()&linux.O_NONBLOCK == 0 }

// dead needs the lock.
func (r *replica) dead() bool { return r.hangUps != r.hangUpsAtOpen }

func (r *replica) Readiness(mask waiter.EventMask) waiter.EventMask {
	return withLock(r.terminal, func() waiter.EventMask {
		if r.dead() {
			return deadEvents & (mask | waiter.EventErr | waiter.EventHUp)
		}
		return r.replicaEvents() & mask
	})
}

func (r *replica) EventRegister(e *waiter.Entry) error {
	r.replicaWaiters.EventRegister(e)
	return nil
}

func (r *replica) EventUnregister(e *waiter.Entry) { r.replicaWaiters.EventUnregister(e) }

// readLimits gives VMIN and VTIME, as they apply now.
func (t *terminal) readLimits() (least int, timeout time.Duration) {
	settings := t.line.Termios()
	if settings.LEnabled(linux.ICANON) {
		return 1, 0
	}
	return int(settings.ControlCharacters[linux.VMIN]), time.Duration(settings.ControlCharacters[linux.VTIME]) * 100 * time.Millisecond
}

// Read takes nothing until it can return, so that a read which is interrupted can start again.
func (r *replica) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (int64, error) {
	if withLock(r.terminal, r.dead) {
		return 0, nil
	}
	if err := r.checkForeground(ctx, linux.SIGTTIN); err != nil || dst.NumBytes() == 0 {
		return 0, err
	}
	blocks := r.blocks()
	for expired := false; ; {
		var text []byte
		var have int
		var timeout time.Duration
		waits := false
		r.change(func() {
			var least int
			least, timeout = r.readLimits()
			have = r.line.Readable()
			switch {
			case r.dead():
			case have >= max(min(least, int(dst.NumBytes())), 1), have > 0 && (expired || !blocks):
				text = r.line.Read(int(dst.NumBytes()))
			case least == 0:
				waits = timeout > 0 && !expired
			case have == 0: // The timer between bytes starts with the first.
				waits, timeout = true, 0
			default:
				waits = true
			}
		})
		if !waits {
			return copyOut(ctx, dst, text)
		}
		task := kernel.TaskFromContext(ctx)
		if timeout == 0 || !blocks || task == nil {
			return 0, linuxerr.ErrWouldBlock
		}
		err := r.awaitMore(task, have, timeout)
		if expired = linuxerr.Equals(linuxerr.ETIMEDOUT, err); err != nil && !expired {
			return 0, err
		}
	}
}

// awaitMore waits for the input to differ from what the caller saw.
func (r *replica) awaitMore(task *kernel.Task, have int, timeout time.Duration) error {
	entry, woken := waiter.NewChannelEntry(waiter.ReadableEvents)
	r.replicaWaiters.EventRegister(&entry)
	defer r.replicaWaiters.EventUnregister(&entry)
	id, deadline := task.Kernel().RootPIDNamespace().IDOfTask(task), task.Kernel().MonotonicClock().Now().Add(timeout)
	if withLock(r.terminal, func() bool {
		if r.interrupted == id {
			r.interrupted, deadline = 0, r.deadline
		}
		return r.dead() || r.line.Readable() != have
	}) {
		return nil
	}
	err := task.BlockWithDeadline(woken, true, deadline)
	if linuxerr.Equals(linuxerr.ErrInterrupted, err) && task.StopRequested() {
		r.change(func() { r.interrupted, r.deadline = id, deadline })
	}
	return err
}

func (r *replica) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	halfWay := r.halfWay.Swap(false)
	if withLock(r.terminal, r.dead) {
		if halfWay { // The kernel drops the error of a write that has done a part, and logs a stack trace if that is EIO.
			return 0, linuxerr.EPIPE
		}
		return 0, linuxerr.EIO
	}
	if settings := withLock(r.terminal, r.line.Termios); settings.LEnabled(linux.TOSTOP) {
		if err := r.checkForeground(ctx, linux.SIGTTOU); err != nil {
			return 0, err
		}
	}
	n, err := r.write(ctx, src, r.line.PrintRoom, r.line.Print)
	r.halfWay.Store((halfWay || n > 0) && linuxerr.Equals(linuxerr.ErrWouldBlock, err) && r.blocks())
	return n, err
}

func (r *replica) Ioctl(ctx context.Context, _ usermem.IO, _ uintptr, args arch.SyscallArguments) (uintptr, error) {
	request := newRequest(ctx, args)
	if withLock(r.terminal, r.dead) {
		if request.command == linux.TIOCSPGRP {
			return 0, linuxerr.ENOTTY
		}
		return 0, linuxerr.EIO
	}
	if request.changesTerminal() {
		if err := r.checkForeground(ctx, linux.SIGTTOU); err != nil {
			return 0, err
		}
	}
	switch request.command {
	case linux.FIONREAD:
		return 0, request.answer(int32(withLock(r.terminal, r.line.Pending)))
	case linux.TCFLSH:
		return 0, r.flush(request, r.line.DiscardInput, r.line.DiscardOutput)
	case unix.TCXONC:
		return 0, r.flow(request, r.line.Hold, r.line.Send)
	case linux.TIOCSTI:
		return 0, r.pushKey(request)
	case linux.TIOCVHANGUP:
		if !isAdmin(ctx) {
			return 0, linuxerr.EPERM
		}
		r.hangUp()
		return 0, nil
	}
	return 0, r.ioctl(request, replicaEnd)
}

// pushKey is for root alone, as in distributions that turn dev.tty.legacy_tiocsti off. It lets a program type into its caller's shell.
func (r *replica) pushKey(request request) error {
	if !isAdmin(request.task) {
		return linuxerr.EIO
	}
	key := make([]byte, 1)
	_, err := request.task.CopyInBytes(request.value.Pointer(), key)
	if err == nil {
		r.change(func() { r.press(key) })
	}
	return err
}
