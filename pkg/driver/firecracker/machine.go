package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/timeouts"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/drive"
	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/sweeper"
)

type machine struct {
	vmm     vmm
	api     api.Client
	version program.Version
	console io.Writer
	images  []drive.Image
	// outbox is the one directory of the host in which Firecracker can write.
	outbox string
	// served is nil on a host without FUSE. Firecracker then has the raw images themselves.
	served *fusedir.Dir
	// reflinks says that a copy of a file costs nothing, so that layers are not needed.
	reflinks bool
	// sweeper is stopped during a capture.
	sweeper *sweeper.Sweeper
	// waiter is nil unless the drives are served.
	waiter *drive.Waiter
	// running is set from the first Run until Kill.
	running atomic.Bool

	// mu keeps release from closing the files below under a running method.
	mu      sync.Mutex
	drives  []drive.Drive
	unserve []func()
	// initrd is set until a guest that is to boot has done so.
	initrd *os.File
	ram    ram

	// done is closed when Firecracker is gone and nothing more is written to the drives.
	done chan struct{}
}

func (m *machine) Link() link.Link       { return m.vmm.Link() }
func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Kill() {
	m.running.Store(false)
	m.vmm.Kill()
	<-m.done
}

// tidyLimit bounds the time for which a guest that has ended still seems to run.
const tidyLimit = 30 * time.Second

// release follows the end of Firecracker.
func (m *machine) release() {
	defer close(m.done)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweeper.Close()
	if m.running.Load() {
		// The guest has powered off, or crashed. A failure leaves the drives as a crash does.
		ctx, cancel := timeouts.Within(context.Background(), tidyLimit)
		defer cancel()
		_ = m.tidyDrives(ctx)
	}
	m.closeDrives()
	m.initrd.Close()
}

func (m *machine) Run(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweeper.Start()
	m.running.Store(true)
	if m.served != nil {
		// The first thread does all I/O, and has started the others once the guest runs.
		defer m.served.PairWith(m.PID())
	}
	ctx = uncancelable(ctx)
	if m.initrd == nil {
		return m.api.Resume(ctx)
	}
	if err := m.api.Boot(ctx); err != nil {
		return err
	}
	// Firecracker keeps the file open, and it is in the host's memory.
	err := errors.Join(m.initrd.Truncate(0), m.initrd.Close())
	m.initrd = nil
	return err
}

// uncancelable is for requests whose outcome must be known. Firecracker
// finishes one whether or not anyone waits for it, and however slow the disk is.
func uncancelable(ctx context.Context) context.Context { return context.WithoutCancel(ctx) }

func (m *machine) freeze(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return m.api.Pause(uncancelable(ctx))
}

// thaw lets the guest go on after a capture that ended with the given result.
func (m *machine) thaw(ctx context.Context, result error) error {
	return errors.Join(result, m.api.Resume(uncancelable(ctx)))
}

var errEnded = errors.New("the guest has ended")

// use has the machine to itself, unless that has ended.
func (m *machine) use(do func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drives == nil {
		return errEnded
	}
	// Firecracker answers nothing meanwhile.
	if m.waiter != nil && m.waiter.Waiting() {
		return fmt.Errorf("the guest is waiting to write to its disk: %w", syscall.ENOSPC)
	}
	return do()
}

func (m *machine) Snapshot(ctx context.Context, disk, memory string) error {
	return m.use(func() error {
		c, err := m.beginCapture(ctx, memory)
		if err != nil {
			return err
		}
		err = m.captureDrives(ctx, disk, func() error { return c.save(ctx) })
		return errors.Join(err, c.finish(ctx))
	})
}

var _ driver.DiskSnapshotter = (*machine)(nil)

func (m *machine) SnapshotDisk(ctx context.Context, disk string) error {
	return m.use(func() error { return m.captureDrives(ctx, disk, func() error { return m.freeze(ctx) }) })
}

func (m *machine) DiskChanges(context.Context) (sum uint64, err error) {
	err = m.use(func() error {
		return m.eachDrive(func(d drive.Drive) error {
			changes, err := d.Changes()
			sum += changes
			return err
		})
	})
	return sum, err
}

func (m *machine) Suspend(ctx context.Context, memory string) error {
	return m.use(func() error {
		c, err := m.beginCapture(ctx, memory)
		if err != nil {
			return err
		}
		if err = c.save(ctx); err == nil {
			// Firecracker flushes the disks too, but only logs a failure.
			err = m.eachDrive(drive.Drive.Settle)
		}
		if err = errors.Join(err, c.finish(ctx)); err != nil {
			return m.thaw(ctx, err)
		}
		return nil
	})
}
