package gvisor

import (
	"context"
	"fmt"
	"os"
	"sync"

	"sbx/internal/link"
	"sbx/pkg/driver/gvisor/internal/cgroup"
	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/gvisor/internal/store"
)

type machine struct {
	*sandbox
	link  link.Link
	group *cgroup.Group
	// disk is held open because the directory may be renamed.
	disk *os.File
	kit  string

	release sync.Once
}

func (m *machine) Link() link.Link { return m.link }

func (m *machine) Run(ctx context.Context) error {
	_, err := m.finish(ctx, control.Request{Op: control.Run})
	return err
}

func (m *machine) Snapshot(ctx context.Context, disk, memory string) error {
	files, err := createMemory(memory, m.kit)
	if err != nil {
		return err
	}
	defer files.close()
	own := fmt.Sprintf("/proc/self/fd/%d", m.disk.Fd())
	top, err := store.AddLayer(own)
	if err != nil {
		return err
	}
	defer top.File.Close()
	reply, err := m.finish(ctx, control.Request{Op: control.Snapshot, Layer: top.Number}, append(files, top.File)...)
	if err != nil {
		return fmt.Errorf("save the guest: %w", err)
	}
	if err := store.Publish(own, disk, reply.Capture); err != nil {
		return err
	}
	return files.finish(memory)
}

func (m *machine) Suspend(ctx context.Context, memory string) error {
	files, err := createMemory(memory, m.kit)
	if err != nil {
		return err
	}
	defer files.close()
	if _, err := m.finish(ctx, control.Request{Op: control.Suspend}, files...); err != nil {
		return fmt.Errorf("save the guest: %w", err)
	}
	if err := files.finish(memory); err != nil {
		_ = m.Run(context.WithoutCancel(ctx)) // If the guest cannot go on, Done says so.
		return err
	}
	return nil
}

// Kill also undoes a start that got only part of the way.
func (m *machine) Kill() {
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
