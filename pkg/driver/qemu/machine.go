package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/sys/child"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/sweeper"
)

type machine struct {
	*child.Process
	qmp     *monitor
	link    link.Link
	console io.Writer
	ram     *ram
	// sweeper is stopped whenever a chain changes or is shared.
	sweeper *sweeper.Sweeper

	// mu is held for as long as the guest is frozen for a capture, so that
	// retryWrites cannot thaw it in the middle of one.
	mu     sync.Mutex
	frozen bool
	// drives are the disk and then the volumes.
	drives []*drive
	// devices is the file in memory into which QEMU saves them.
	devices *os.File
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
	c, err := m.ram.begin(ctx, memory)
	if err != nil {
		return err
	}
	defer c.layer.Close()
	if err := m.seal(ctx, disk, func() error { return m.save(ctx, c, false) }); err != nil {
		return err
	}
	return m.ram.finish(ctx, c)
}

var _ driver.DiskSnapshotter = (*machine)(nil)

func (m *machine) SnapshotDisk(ctx context.Context, disk string) error {
	return m.seal(ctx, disk, func() error { return nil })
}

func (m *machine) DiskChanges(context.Context) (sum uint64, _ error) {
	var devices []struct {
		Stats struct {
			Writes   uint64 `json:"wr_operations"`
			Discards uint64 `json:"unmap_operations"`
		}
	}
	err := m.qmp.call("query-blockstats", nil, &devices)
	for _, d := range devices {
		sum += d.Stats.Writes + d.Stats.Discards
	}
	return sum, err
}

// seal ends the top layer of each drive at one instant, at which it also calls frozen, and shares the sealed layers with dst.
func (m *machine) seal(ctx context.Context, dst string, frozen func() error) (err error) {
	m.sweeper.Stop()
	defer m.sweeper.Start()
	m.compact(ctx, maxLayers)
	for _, d := range m.drives {
		if err := os.Mkdir(filepath.Join(dst, d.subdir), 0o700); err != nil {
			return err
		}
	}
	var prepared []*drive
	for _, d := range m.drives {
		if err = m.prepareTop(d); err != nil {
			break
		}
		prepared = append(prepared, d)
	}
	m.mu.Lock()
	if err == nil {
		err = m.qmp.do("stop", nil)
	}
	for _, d := range prepared {
		if err == nil {
			err = m.switchTop(d)
		} else {
			err = errors.Join(err, m.dropTop(d))
		}
	}
	if err == nil {
		err = frozen()
	}
	err = errors.Join(err, m.thaw())
	m.mu.Unlock()
	if err == nil {
		err = m.revokeSealed()
	}
	// The disk comes last, so that its directory is synced with the volumes in it.
	for _, d := range slices.Backward(m.drives) {
		if err == nil {
			err = d.sealed().share(ctx, filepath.Join(dst, d.subdir))
		}
	}
	return err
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

// save writes what changes while the guest runs.
func (m *machine) save(ctx context.Context, c capture, flush bool) error {
	if err := m.saveDevices(filepath.Join(c.dir, devicesFile), flush); err != nil {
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
