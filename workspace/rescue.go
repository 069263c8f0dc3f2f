package workspace

import (
	"context"
	"errors"
	"os"

	"sbx/internal/base/checked"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/volumes"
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
	source, err := c.findRescueSource(req.Rescue)
	if err != nil {
		return api.Workspace{}, err
	}
	shape, err := shapeOf(req)
	if err != nil {
		return api.Workspace{}, err
	}
	b, w, err := c.reserve(ctx, req, r, r.sized(shape))
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
	return b.commitUnless(c.buildRescue(b.ctx, w, req, source, warm.Base{Shape: shape}))
}

func (c *creation) buildRescue(ctx context.Context, w *workspace, req api.CreateRequest, source rescueSource, base warm.Base) error {
	ctx = checked.Remember(ctx)
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	copied := driver.VolumeDir(scratch, 0)
	kind, subdir, err := c.salvage(ctx, source, copied)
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
	if err := c.cloneSoundBase(ctx, base, dir); err != nil {
		return err
	}
	contents, err := machine.Read(dir)
	if err != nil {
		return err
	}
	contents.Volumes = []machine.Volume{{Mount: agentproto.Mount{Path: rescuePath, Subdir: subdir}, Bytes: maxDisk}}
	// Under a quota the copy must not grow without end. A microVM's is held by its own file system.
	if c.allowance.Limits().DiskBytes > 0 && kind == "gvisor" {
		contents.Volumes[0].Bytes = min(host.Allocated(copied)/sizeStep*sizeStep+minDisk, maxDisk)
	}
	if err := errors.Join(machine.DropMemory(w.dir), durable.Rename(copied, driver.VolumeDir(dir.Disk(), 0)), contents.Write(dir)); err != nil {
		return err
	}
	if err := c.startNew(ctx, w); err != nil {
		return err
	}
	progress.Notice(ctx, "a copy of the files of %s is in %s: sbx cp --user root %s:%[2]s/PATH .", req.Rescue, rescuePath, w.name)
	return nil
}

// cloneSoundBase makes the base anew if need be. It shares files with the disk that is rescued, and may share the damage.
func (c *creation) cloneSoundBase(ctx context.Context, base warm.Base, dir layout.Machine) error {
	if err := c.warm.CloneBase(ctx, base, dir); err != nil {
		return err
	}
	err := base.Driver.CheckDisk(ctx, dir.Disk())
	if saved, unread := machine.ReadMemory(dir.Memory()); err == nil && unread == nil {
		err = saved.Check(ctx, dir.Memory(), machine.Everything) // It has the program that the rescue would boot with.
	}
	if err == nil || errors.Is(err, driver.ErrNothingLost) || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	progress.Notice(ctx, "the booted template is made again, because of this: %v", err)
	c.pool.Drain()
	if err := errors.Join(os.RemoveAll(string(dir)), c.warm.Prune(), c.drivers.Prune(ctx)); err != nil {
		return err
	}
	return c.warm.CloneBase(ctx, base, dir)
}

func (c *creation) salvage(ctx context.Context, source rescueSource, dst string) (kind, subdir string, err error) {
	if source.kind == "" {
		var release func()
		if ctx, release, err = c.locks.lock(ctx, source.name); err != nil {
			return "", "", err
		}
		defer release()
		// A named volume never left, so it can be rescued while the store is away.
		if w, err := c.observe(source.name); err == nil && volumes.Owner(source.disk(c.home)) == "" {
			if err := c.recall(ctx, w); err != nil {
				return "", "", err
			}
		}
		// One that is broken cannot be told to stop in any other way.
		if err := c.supervisors.Pause(ctx, c.home.Workspace(source.name)); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
			return "", "", problem.New(problem.Conflict, "pause %s, to copy its disk: %w", source.name, err).Next("run `sbx stop %s`, and try again", source.name)
		}
	}
	progress.Step(ctx, "Copying the disk of %s", source)
	disk := source.disk(c.home)
	for _, d := range c.drivers {
		subdir, err := d.Salvage(ctx, disk, dst)
		if errors.Is(err, driver.ErrOtherDriver) {
			continue
		}
		if err == nil {
			if found := d.CheckDisk(ctx, disk); found != nil && ctx.Err() == nil {
				progress.Notice(ctx, "%s: %v", source, found)
			}
		}
		return d.VolumeKind(), subdir, err
	}
	return "", "", problem.New(problem.Conflict, "%s has no disk that can be read", source).Next("`sbx snapshot ls` lists earlier states")
}
