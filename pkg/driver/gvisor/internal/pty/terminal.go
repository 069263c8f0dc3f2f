package pty

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
	"gvisor.dev/gvisor/pkg/waiter"

	"sbx/pkg/driver/gvisor/internal/linedisc"
)

type end int

const (
	masterEnd end = iota
	replicaEnd
)

// A terminal is what the two ends of a pseudo-terminal share.
type terminal struct {
	node *node
	tty  *kernel.TTY

	masterWaiters, replicaWaiters waiter.Queue
	masterClosed                  atomicbitops.Bool

	mu   sync.Mutex
	line *linedisc.Discipline
	size linux.Winsize
	// locked keeps the replica from being opened, and exclusive keeps an end from being opened again.
	locked     bool
	exclusive  [2]bool
	packetMode bool
	// typingHeld is tcflow on the master.
	typingHeld bool
	// replicas counts the open ones. deserted says that there was one and is none.
	replicas int
	deserted bool
	// hangUps counts them. A replica that was opened before the last one is dead.
	hangUps int
	// leader is that of the session whose controlling terminal this is.
	leader     *kernel.ThreadGroup
	foreground *kernel.ProcessGroup
}

func newTerminal(number uint32) *terminal {
	t := &terminal{line: linedisc.New(), locked: true}
	t.tty = kernel.NewTTY(number, t)
	t.tty.SetDeviceID(linux.UNIX98_PTY_REPLICA_MAJOR, number)
	return t
}

// withLock runs read under the lock.
func withLock[T any](t *terminal, read func() T) T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return read()
}

// change runs edit under the lock, and then sends the signals and wakes the
// waiters that it calls for. It wakes no others, since an edge-triggered epoll would report them.
func (t *terminal) change(edit func()) {
	t.mu.Lock()
	master, replica := t.masterEvents(), t.replicaEvents()
	printed, readable := t.line.Printed(), t.line.Readable()
	edit()
	master, replica = t.masterEvents()&^master, t.replicaEvents()&^replica
	if t.line.Printed() > printed {
		master |= waiter.ReadableEvents
	}
	if t.line.Readable() > readable {
		replica |= waiter.ReadableEvents
	}
	signals := t.line.TakeSignals()
	t.mu.Unlock()
	for _, signal := range signals {
		t.signalForeground(signal)
	}
	if master != 0 {
		t.masterWaiters.Notify(master)
	}
	if replica != 0 {
		t.replicaWaiters.Notify(replica)
	}
}

func (t *terminal) hasStatus() bool { return t.packetMode && t.line.Status() != 0 }

func (t *terminal) typeRoom() int {
	if t.typingHeld {
		return 0
	}
	return t.line.TypeRoom()
}

func (t *terminal) masterEvents() (events waiter.EventMask) {
	if t.line.Printed() > 0 {
		events |= waiter.ReadableEvents
	}
	if t.hasStatus() {
		events |= waiter.ReadableEvents | waiter.EventPri
	}
	if t.typeRoom() > 0 {
		events |= waiter.WritableEvents
	}
	if t.deserted {
		events |= waiter.EventHUp
	}
	return events
}

func (t *terminal) replicaEvents() (events waiter.EventMask) {
	enough := 1
	if least, timeout := t.readLimits(); timeout == 0 {
		enough = max(least, 1)
	}
	if t.line.Readable() >= enough {
		events |= waiter.ReadableEvents
	}
	if t.line.PrintRoom() > 0 {
		events |= waiter.WritableEvents
	}
	return events
}

// A file is an open end of a terminal.
type file struct {
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.LockFD
	vfsfd vfs.FileDescription
	*terminal
}

func (f *file) init(ctx context.Context, impl vfs.FileDescriptionImpl, locks *vfs.FileLocks, mount *vfs.Mount, d *vfs.Dentry, opts vfs.OpenOptions) error {
	f.Init(locks)
	return f.vfsfd.Init(impl, opts.Flags, auth.CredentialsFromContext(ctx), mount, d,
		&vfs.FileDescriptionOptions{DenyPRead: true, DenyPWrite: true, SpecialFile: true, UseDentryMetadata: true})
}

func (*file) Epollable() bool { return true }

// Stat is for the callers that go round the kernel's file description.
func (f *file) Stat(ctx context.Context, opts vfs.StatOptions) (linux.Statx, error) {
	return f.vfsfd.Stat(ctx, opts)
}

// write gives take the bytes of src, piece by piece, until it has no more room.
func (f *file) write(ctx context.Context, src usermem.IOSequence, room func() int, take func([]byte) int) (total int64, err error) {
	for src.NumBytes() > 0 {
		// The guest's memory is read outside the lock, since that may wait for a file system.
		piece := make([]byte, min(src.NumBytes(), int64(withLock(f.terminal, room))))
		if len(piece) == 0 {
			return total, linuxerr.ErrWouldBlock
		}
		n, err := src.CopyIn(ctx, piece)
		taken := 0
		f.change(func() { taken = take(piece[:n]) })
		if total += int64(taken); err != nil {
			return total, err
		}
		if taken < n {
			return total, linuxerr.ErrWouldBlock
		}
		src = src.DropFirst(taken)
	}
	return total, nil
}

func copyOut(ctx context.Context, dst usermem.IOSequence, text []byte) (int64, error) {
	n, err := dst.CopyOut(ctx, text)
	return int64(n), err
}
