package workspace

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
)

// runDisk is the least free space in which a guest could be paused again.
const runDisk = 32 * units.MiB

// admit gives a workspace its volumes and its wanted size, and refuses to start it where the host lacks the room.
func (p *power) admit(ctx context.Context, w *workspace) error {
	if err := p.checkDiskToRun(w); err != nil {
		return err
	}
	if err := p.attachVolumes(ctx, w); err != nil {
		return err
	}
	if err := p.reshape(ctx, w); err != nil {
		return err
	}
	return cmp.Or(checkMemoryFree(w.machine.Shape), checkMemoryToResume(w))
}

func (p *power) checkDiskToRun(w *workspace) error {
	free, err := host.FreeDisk(string(p.home))
	if err == nil && free < runDisk {
		return problem.New(problem.NoRoom, "the disk of %s has %s free, and %s needs %s to run", p.home, units.FormatSize(free), w.name, units.FormatSize(runDisk)).
			Next("free some space; `sbx df` shows what sbx holds")
	}
	return err
}

// checkMemoryToResume takes the saved memory's room on disk for what its processes will use again.
func checkMemoryToResume(w *workspace) error {
	var saved int64
	_ = filepath.WalkDir(w.dir.Machine().Memory(), func(_ string, e fs.DirEntry, err error) error {
		if err == nil {
			if info, err := e.Info(); err == nil {
				saved += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil // a workspace that is to boot has none
	})
	need := min(saved, w.machine.Shape.MemoryBytes)
	if need <= startMemory {
		return nil
	}
	_, available, err := host.Memory()
	if err == nil && available < need {
		return problem.New(problem.NoRoom, "the host has %s of memory available, and the processes of %s need %s", units.FormatSize(available), w.name, units.FormatSize(need)).
			Next("pause another workspace with `sbx pause NAME`, or give those processes up with `sbx stop %s`", w.name)
	}
	return err
}
