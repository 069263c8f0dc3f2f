package workspace

import (
	"context"
	"errors"
	"fmt"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/warm"
)

// rescuePath is where a workspace that was created to rescue another has that one's files.
const rescuePath = "/rescue"

// createRescue makes an ordinary workspace that also has a copy of another's disk.
// It reads none of that one's records, which may be what is damaged.
func (c *creation) createRescue(ctx context.Context, req api.CreateRequest, r record) (api.Workspace, error) {
	if req.From != "" || req.Repo != "" || len(req.Volumes) > 0 {
		return api.Workspace{}, problem.New(problem.Invalid, "--rescue cannot be used with --from, --repo or --volume").Next("leave those out")
	}
	if !c.exists(req.Rescue) {
		return api.Workspace{}, notFound(req.Rescue)
	}
	shape, err := shapeOf(req)
	if err != nil {
		return api.Workspace{}, err
	}
	b, w, err := c.reserve(ctx, req, r)
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
	return b.commitUnless(c.buildRescue(b.ctx, w, req, warm.Base{Shape: shape}))
}

func (c *creation) buildRescue(ctx context.Context, w *workspace, req api.CreateRequest, base warm.Base) error {
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	copied := driver.VolumeDir(scratch, 0)
	kind, subdir, err := c.salvage(ctx, req.Rescue, copied)
	if err != nil {
		return err
	}
	if base.Driver, err = c.drivers.ForVolumes(ctx, kind, req.Isolation); err != nil {
		return err
	}
	base.Driver.TellOnce(ctx, c.home)
	if base.Template, base.Image, err = c.images.requestedImage(ctx, req); err != nil {
		return err
	}
	dir := w.dir.Machine()
	if err := c.warm.CloneBase(ctx, base, dir); err != nil {
		return err
	}
	contents, err := machine.Read(dir)
	if err != nil {
		return err
	}
	contents.Volumes = []machine.Volume{{Mount: agentproto.Mount{Path: rescuePath, Subdir: subdir}, Bytes: maxDisk}}
	if err := errors.Join(machine.DropMemory(w.dir), durable.Rename(copied, driver.VolumeDir(dir.Disk(), 0)), contents.Write(dir)); err != nil {
		return err
	}
	if err := c.startNew(ctx, w); err != nil {
		return err
	}
	progress.Notice(ctx, "a copy of the files of %s is in %s: sbx cp --user root %s:%[2]s/PATH .", req.Rescue, rescuePath, w.name)
	return nil
}

func (c *creation) salvage(ctx context.Context, name, dst string) (kind, subdir string, err error) {
	ctx, release, err := c.locks.lock(ctx, name)
	if err != nil {
		return "", "", err
	}
	defer release()
	dir := c.home.Workspace(name)
	// One that is broken cannot be told to stop in any other way.
	if err := c.supervisors.Pause(ctx, dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
		return "", "", fmt.Errorf("pause %s, to copy its disk: %w", name, err)
	}
	progress.Step(ctx, "Copying the disk of %s", name)
	for _, d := range c.drivers {
		if subdir, err := d.Salvage(ctx, dir.Machine().Disk(), dst); !errors.Is(err, driver.ErrOtherDriver) {
			return d.VolumeKind(), subdir, err
		}
	}
	return "", "", problem.New(problem.Conflict, "%s has no disk that can be read", name).Next("`sbx snapshot ls %s` lists its earlier states", name)
}
