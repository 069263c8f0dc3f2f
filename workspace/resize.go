package workspace

import (
	"cmp"
	"context"
	"fmt"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

// Resize sets the size that a workspace has from its next boot on. Saved memory
// fits only the machine that it came from, so a resume keeps the old size.
func (p *power) Resize(ctx context.Context, name string, req api.Size) (api.Workspace, error) {
	if req == (api.Size{}) {
		return api.Workspace{}, problem.New(problem.Invalid, "no new size is given").Next("give --cpus, --memory or --disk")
	}
	return p.change(ctx, name, func(ctx context.Context, w *workspace) error {
		// What is left out is not checked: it may have been set on a larger host.
		checked, err := shapeOf(api.CreateRequest{CPUs: req.CPUs, MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes})
		if err != nil {
			return err
		}
		size := w.wantedShape()
		size.CPUs = cmp.Or(req.CPUs, size.CPUs)
		if req.MemoryBytes != 0 {
			size.MemoryBytes = checked.MemoryBytes
		}
		if req.DiskBytes != 0 {
			size.DiskBytes = checked.DiskBytes
		}
		if now := w.machine.Shape.DiskBytes; size.DiskBytes < now {
			return problem.New(problem.Invalid, "the disk of %s has %s, and a disk cannot shrink", name, units.FormatSize(now)).
				Next("it takes up the host's space only as it fills; deleting files in it gives that back")
		}
		w.record.Size = api.Size(size)
		release, err := p.claimResize(ctx, w, req)
		if err != nil {
			return err
		}
		defer release()
		if err := w.record.write(w.dir); err != nil {
			return err
		}
		p.audit(name).Record(api.AuditEvent{
			Kind: api.AuditResized, Detail: fmt.Sprintf("cpus %d; memory %s; disk %s", size.CPUs, units.FormatSize(size.MemoryBytes), units.FormatSize(size.DiskBytes)),
		})
		if w.state == api.Stopped {
			return p.reshape(ctx, w)
		}
		w.noteNextSize(ctx)
		return nil
	})
}

// wantedShape never has a smaller disk, which a restore may have brought.
func (w *workspace) wantedShape() driver.Shape {
	shape := cmp.Or(driver.Shape(w.record.Size), w.machine.Shape)
	shape.DiskBytes = max(shape.DiskBytes, w.machine.Shape.DiskBytes)
	return shape
}

func (w *workspace) nextSize() *api.Size {
	if size := api.Size(w.wantedShape()); size != api.Size(w.machine.Shape) {
		return &size
	}
	return nil
}

func (w *workspace) noteNextSize(ctx context.Context) {
	if w.nextSize() != nil {
		progress.Notice(ctx, "%s gets its new size when it next boots: `sbx stop %[1]s`, then `sbx start %[1]s`", w.name)
	}
}

// reshape gives a workspace that is not running its wanted size, unless it has
// saved memory. Each step can be repeated after a crash.
func (p *power) reshape(ctx context.Context, w *workspace) error {
	if w.nextSize() == nil || w.machine.Offloaded != nil || machine.HasMemory(w.dir.Machine()) {
		return nil
	}
	d, err := p.drivers.Get(w.machine.Driver)
	if err != nil {
		return err
	}
	shape := w.wantedShape()
	if grower, ok := d.Driver.(driver.Grower); ok {
		if err := grower.GrowDisk(ctx, w.dir.Machine().Disk(), shape.DiskBytes); err != nil {
			return fmt.Errorf("grow the disk of %s: %w", w.name, err)
		}
	}
	if err := fault.At("resize-grown"); err != nil {
		return err
	}
	w.machine.Shape = shape
	return w.machine.Write(w.dir.Machine())
}
