package pty

import (
	"strconv"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"
)

// A master is the end that has the keyboard and the screen.
type master struct{ file }

func (m *master) Release(context.Context) {
	m.masterClosed.Store(true)
	m.hangUp()
	if withLock(m.terminal, func() bool { return m.replicas == 0 }) {
		m.node.dir.remove(m.terminal)
	}
}

func (m *master) Readiness(mask waiter.EventMask) waiter.EventMask {
	return withLock(m.terminal, m.masterEvents) & (mask | waiter.EventHUp)
}

func (m *master) EventRegister(e *waiter.Entry) error {
	m.masterWaiters.EventRegister(e)
	return nil
}

func (m *master) EventUnregister(e *waiter.Entry) { m.masterWaiters.EventUnregister(e) }

func (m *master) Read(ctx context.Context, dst usermem.IOSequence, _ vfs.ReadOptions) (_ int64, err error) {
	var text []byte
	m.change(func() {
		switch limit := int(dst.NumBytes()); {
		case limit == 0:
		case m.hasStatus():
			text = []byte{m.line.Status()}
			m.line.ClearStatus()
		case m.line.Printed() > 0 && m.packetMode:
			text = append([]byte{linux.TIOCPKT_DATA}, m.line.TakeOutput(limit-1)...)
		case m.line.Printed() > 0:
			text = m.line.TakeOutput(limit)
		case m.deserted:
			err = linuxerr.EIO
		default:
			err = linuxerr.ErrWouldBlock
		}
	})
	if err != nil {
		return 0, err
	}
	return copyOut(ctx, dst, text)
}

func (m *master) Write(ctx context.Context, src usermem.IOSequence, _ vfs.WriteOptions) (int64, error) {
	return m.write(ctx, src, m.typeRoom, m.press)
}

// press takes as many keys as there is room for.
func (t *terminal) press(keys []byte) int {
	keys = keys[:min(len(keys), t.line.TypeRoom())]
	t.line.Type(keys)
	return len(keys)
}

func (m *master) Ioctl(ctx context.Context, _ usermem.IO, _ uintptr, args arch.SyscallArguments) (uintptr, error) {
	r := newRequest(ctx, args)
	switch r.command {
	case linux.TIOCGPTN:
		return 0, r.answer(int32(m.tty.Index()))
	case linux.TIOCSPTLCK:
		return 0, r.take(func(lock int32) { m.change(func() { m.locked = lock != 0 }) })
	case unix.TIOCGPTLCK:
		return 0, r.answerBool(withLock(m.terminal, func() bool { return m.locked }))
	case linux.TIOCPKT:
		return 0, r.take(m.setPacketMode)
	case linux.TIOCGPKT:
		return 0, r.answerBool(withLock(m.terminal, func() bool { return m.packetMode }))
	case linux.TIOCGPTPEER:
		return m.openReplica(r.task, r.value.Uint())
	case unix.TIOCSIG:
		signal := linux.Signal(r.value.Int())
		if signal != linux.SIGINT && signal != linux.SIGQUIT && signal != linux.SIGTSTP {
			return 0, linuxerr.EINVAL
		}
		m.signalForeground(signal)
		return 0, nil
	case linux.FIONREAD:
		return 0, r.answer(int32(withLock(m.terminal, m.line.Printed)))
	case linux.TCFLSH:
		return 0, m.flush(r, func() { m.line.TakeOutput(m.line.Printed()) }, m.line.DiscardTyped)
	case unix.TCXONC:
		return 0, m.flow(r, func(hold bool) { m.typingHeld = hold }, func(c byte) { m.press([]byte{c}) })
	}
	return 0, m.ioctl(r, masterEnd)
}

func (m *master) setPacketMode(on int32) {
	m.change(func() {
		if !m.packetMode {
			m.line.ClearStatus()
		}
		m.packetMode = on != 0
	})
}

// openReplica goes through the mount that the master was opened on. Where that is of ptmx alone, programs fall back to the replica's name.
func (m *master) openReplica(task *kernel.Task, flags uint32) (uintptr, error) {
	dir := vfs.MakeVirtualDentry(m.vfsfd.Mount(), m.vfsfd.Mount().Root())
	at := &vfs.PathOperation{Root: dir, Start: dir, Path: fspath.Parse(strconv.Itoa(int(m.tty.Index())))}
	replica, err := task.Kernel().VFS().OpenAt(task, task.Credentials(), at, &vfs.OpenOptions{Flags: flags &^ (linux.O_CLOEXEC | linux.O_CREAT)})
	if err != nil {
		return 0, err
	}
	defer replica.DecRef(task)
	fd, err := task.NewFDFrom(0, replica, kernel.FDFlags{CloseOnExec: flags&linux.O_CLOEXEC != 0})
	return uintptr(fd), err
}
