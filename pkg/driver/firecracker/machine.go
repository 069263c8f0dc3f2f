package firecracker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"sbx/internal/base/link"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/microvm"
)

type machine struct {
	vmm     vmm
	api     api.Client
	version program.Version
	disk    string
	volumes int
	// outbox is the one directory of the host in which Firecracker can write.
	outbox string

	// mu keeps release from closing the files below under a running method.
	mu sync.Mutex
	// initrd is set until a guest that is to boot has done so.
	initrd *os.File
	// saved is the memory as of the last capture or the restore, or nil for all
	// zeros. Firecracker knows which pages differ from it, unless lostTrack.
	// It stays readable when its directory is deleted.
	saved     *os.File
	lostTrack bool
	// checksum is that of saved, if it is known.
	checksum *filesum.Sum
}

func (m *machine) Link() link.Link       { return m.vmm.Link() }
func (m *machine) Kill()                 { m.vmm.Kill() }
func (m *machine) Done() <-chan struct{} { return m.vmm.Done() }

func (m *machine) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range []*os.File{m.initrd, m.saved} {
		if f != nil {
			f.Close()
		}
	}
}

func (m *machine) Run(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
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

func (m *machine) Snapshot(ctx context.Context, disk, memory string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := shareImages(m.disk, disk); err != nil {
		return err
	}
	err := m.capture(ctx, memory, func() error { return m.copyDisks(disk) })
	if err = m.thaw(ctx, err); err != nil {
		return err
	}
	return errors.Join(microvm.SyncVolumes(disk, m.volumes), syncDisk(disk), m.seal(ctx, memory))
}

func (m *machine) copyDisks(dst string) error {
	return errors.Join(copyWritable(m.disk, dst), microvm.CopyVolumes(m.disk, dst, m.volumes))
}

var _ driver.DiskSnapshotter = (*machine)(nil)

func (m *machine) SnapshotDisk(ctx context.Context, disk string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := shareImages(m.disk, disk); err != nil {
		return err
	}
	err := m.api.Pause(uncancelable(ctx))
	if err == nil {
		err = m.copyDisks(disk)
	}
	if err = m.thaw(ctx, err); err != nil {
		return err
	}
	return errors.Join(microvm.SyncVolumes(disk, m.volumes), syncDisk(disk))
}

// DiskChanges adds up the times at which the files were last written.
func (m *machine) DiskChanges(context.Context) (sum uint64, _ error) {
	files := []string{diskFile}
	for i := range m.volumes {
		files = append(files, microvm.VolumePath(i))
	}
	for _, name := range files {
		info, err := os.Stat(filepath.Join(m.disk, name))
		if err != nil {
			return 0, err
		}
		sum += uint64(info.ModTime().UnixNano())
	}
	return sum, nil
}

func (m *machine) Suspend(ctx context.Context, memory string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Firecracker flushes the disk too, but only logs a failure.
	err := m.capture(ctx, memory, func() error { return errors.Join(microvm.SyncVolumes(m.disk, m.volumes), syncDisk(m.disk)) })
	if err == nil {
		err = m.seal(ctx, memory)
	}
	if err != nil {
		return m.thaw(ctx, err)
	}
	return nil
}

// thaw lets the guest go on after a capture that ended with the given result.
func (m *machine) thaw(ctx context.Context, result error) error {
	ctx = uncancelable(ctx)
	return errors.Join(result, m.api.Resume(ctx))
}
