package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"sbx/internal/base/link"
	"sbx/pkg/driver/internal/microvm"
	"sbx/pkg/driver/internal/sweeper"
)

type machine struct {
	*microvm.Process
	qmp     *monitor
	link    link.Link
	console io.Writer
	ram     *ram
	volumes int
	// sweeper is stopped whenever the chain changes or is shared.
	sweeper *sweeper.Sweeper

	// mu is held for as long as the guest is frozen for a capture, so that
	// retryWrites cannot thaw it in the middle of one.
	mu     sync.Mutex
	frozen bool
	disk   *chain
}

func (m *machine) Link() link.Link { return m.link }

func (m *machine) Run(ctx context.Context) error {
	m.mu.Lock()
	err := m.thaw()
	m.mu.Unlock()
	if err == nil {
		m.sweeper.Stop()
		m.compact(ctx, maxLayersAtStart)
		m.sweeper.Start()
	}
	return err
}

func (m *machine) Kill() {
	m.sweeper.Close()
	m.Process.Kill()
}

func (m *machine) thaw() error {
	m.frozen = false
	return m.qmp.do("cont", nil)
}

func (m *machine) Snapshot(ctx context.Context, disk, memory string) error {
	m.sweeper.Stop()
	defer m.sweeper.Start()
	m.compact(ctx, maxLayers)
	if err := os.Mkdir(disk, 0o700); err != nil {
		return err
	}
	c, err := m.ram.begin(ctx, memory)
	if err != nil {
		return err
	}
	defer c.layer.Close()
	if err := m.prepareTop(); err != nil {
		return err
	}
	m.mu.Lock()
	err = m.switchTop(func() error { return m.qmp.do("stop", nil) })
	if err == nil {
		err = errors.Join(microvm.CopyVolumes(m.disk.dir, disk, m.volumes), m.save(ctx, c, false))
	}
	err = errors.Join(err, m.thaw())
	m.mu.Unlock()
	if err != nil {
		return err
	}
	if err := errors.Join(microvm.SyncVolumes(disk, m.volumes), m.disk.sealed().share(ctx, disk)); err != nil {
		return err
	}
	return m.ram.finish(ctx, c)
}

func (m *machine) Suspend(ctx context.Context, memory string) error {
	c, err := m.ram.begin(ctx, memory)
	if err != nil {
		return err
	}
	defer c.layer.Close()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.frozen = true
	err = m.qmp.do("stop", nil)
	if err == nil {
		err = m.save(ctx, c, true)
	}
	if err == nil {
		err = m.ram.finish(ctx, c)
	}
	if err != nil {
		return errors.Join(err, m.thaw())
	}
	return nil
}

// save writes what changes while the guest runs. With flush, QEMU also closes
// its images until the next "cont", which unlike "stop" reports a failed flush.
func (m *machine) save(ctx context.Context, c capture, flush bool) error {
	// This command saves the devices without the RAM. It does not need Xen.
	err := m.qmp.do("xen-save-devices-state", object{"filename": filepath.Join(c.dir, devicesFile), "live": flush})
	if err != nil {
		return err
	}
	return m.ram.saveChanges(ctx, c)
}

// retryWrites lets a guest that QEMU held on a full host disk try again, until there is room.
func (m *machine) retryWrites() {
	var lastNews time.Time
	for {
		select {
		case <-m.Done():
			return
		case <-m.qmp.ioErrors:
		}
		time.Sleep(500 * time.Millisecond)
		m.mu.Lock()
		if status, _ := m.qmp.status(); status == "io-error" && !m.frozen {
			if time.Since(lastNews) > time.Minute {
				lastNews = time.Now()
				fmt.Fprintln(m.console, "sbx: the host's disk is full; the guest waits until there is room")
			}
			_ = m.thaw() // fails only if QEMU is gone
		}
		m.mu.Unlock()
	}
}
