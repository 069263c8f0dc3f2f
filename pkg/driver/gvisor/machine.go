package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"sbx/internal/base/link"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/cgroup"
	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/internal/store"
	"sbx/pkg/driver/internal/sweeper"
)

type machine struct {
	*sandbox
	link  link.Link
	group *cgroup.Group
	// disk is held open because the directory may be renamed.
	disk    *os.File
	memory  memory
	volumes int
	sweeper *sweeper.Sweeper
	// halfSealed says that a capture failed after it had sealed a layer. Only the sandbox
	// may know where that layer's checksums are, so a sweep could free them.
	halfSealed bool

	release sync.Once
}

var _ driver.DiskSnapshotter = (*machine)(nil)

func (m *machine) Link() link.Link { return m.link }

// diskDirs lists the root and then the volumes of a disk directory.
func (m *machine) diskDirs(disk string) []string {
	dirs := []string{disk}
	for i := range m.volumes {
		dirs = append(dirs, driver.VolumeDir(disk, i))
	}
	return dirs
}

func (m *machine) ownDirs() []string {
	return m.diskDirs(fmt.Sprintf("/proc/self/fd/%d", m.disk.Fd()))
}

func (m *machine) Run(ctx context.Context) error {
	_, err := m.finish(ctx, control.Request{Op: control.Run})
	if err == nil {
		m.sweeper.Start()
	}
	return err
}

// Halt is [driver.Halter].
func (m *machine) Halt(ctx context.Context) error {
	_, err := m.call(ctx, control.Request{Op: control.Halt})
	return err
}

func (m *machine) Snapshot(ctx context.Context, disk, memory string) error {
	request := control.Request{Op: control.Snapshot}
	files, err := m.memory.begin(ctx, memory, &request)
	if err != nil {
		return err
	}
	defer files.close()
	if err := m.seal(ctx, disk, request, files); err != nil {
		return err
	}
	return m.memory.finish(ctx, memory, files)
}

// SnapshotDisk is [driver.DiskSnapshotter].
func (m *machine) SnapshotDisk(ctx context.Context, disk string) error {
	if _, err := m.DiskChanges(ctx); err != nil {
		return err
	}
	return m.seal(ctx, disk, control.Request{Op: control.SnapshotDisk}, nil)
}

// DiskChanges is [driver.DiskSnapshotter].
func (m *machine) DiskChanges(ctx context.Context) (uint64, error) {
	reply, err := m.finish(ctx, control.Request{Op: control.CountChanges})
	if reply.Error != "" {
		return 0, errors.ErrUnsupported
	}
	return reply.Changes, err
}

// seal sends a request that ends the top layers, with the files that it needs besides, and publishes them in disk.
func (m *machine) seal(ctx context.Context, disk string, request control.Request, files []*os.File) error {
	m.sweeper.Stop()
	// A capture mostly fails for lack of room, which is when the sweep is needed most.
	defer func() {
		if !m.halfSealed {
			m.sweeper.Start()
		}
	}()
	own := m.ownDirs()
	passed := slices.Clone(files)
	for _, dir := range own {
		top, err := store.AddLayer(dir)
		if err != nil {
			return err
		}
		defer top.File.Close()
		request.Layers, passed = append(request.Layers, top.Number), append(passed, top.File)
		if m.memory.stack != nil {
			if top.ReadOnly, err = top.OpenReadOnly(); err != nil {
				return err
			}
			defer top.ReadOnly.Close()
			passed = append(passed, top.ReadOnly)
		}
	}
	reply, err := m.finish(ctx, request, passed...)
	if err == nil && len(reply.Captures) != len(own) {
		err = errors.New("the sandbox left out a disk")
	}
	if err != nil {
		m.halfSealed = m.halfSealed || slices.ContainsFunc(passed[len(files):], inUse)
		return fmt.Errorf("save the guest: %w", err)
	}
	m.halfSealed = false
	for i, dst := range m.diskDirs(disk) {
		if err := store.Revoke(own[i], reply.Captures[i]); err != nil {
			return err
		}
		if err := store.Publish(own[i], dst, reply.Captures[i]); err != nil {
			return err
		}
	}
	if m.volumes > 0 {
		return durable.Sync(disk)
	}
	return nil
}

// inUse says whether the sandbox has gone on in a layer that was given to it empty.
func inUse(layer *os.File) bool {
	info, err := layer.Stat()
	return err != nil || info.Size() > 0
}

func (m *machine) Suspend(ctx context.Context, memory string) error {
	request := control.Request{Op: control.Suspend}
	files, err := m.memory.begin(ctx, memory, &request)
	if err != nil {
		return err
	}
	defer files.close()
	if _, err := m.finish(ctx, request, files...); err != nil {
		return fmt.Errorf("save the guest: %w", err)
	}
	if err := m.memory.finish(ctx, memory, files); err != nil {
		_ = m.Run(context.WithoutCancel(ctx)) // If the guest cannot go on, Done says so.
		return err
	}
	return nil
}

// Kill also undoes a start that got only part of the way.
func (m *machine) Kill() {
	m.sweeper.Close()
	if m.sandbox != nil {
		m.sandbox.Kill()
	}
	m.release.Do(func() {
		if m.link != nil {
			m.link.Close()
		}
		m.disk.Close()
		m.group.Remove()
	})
}
