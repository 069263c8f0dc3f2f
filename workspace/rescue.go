package workspace

import (
	"context"
	"errors"
	"fmt"

	"sbx/internal/agentproto"
	"sbx/internal/durable"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/bases"
)

// rescuePath is where a workspace that was created to rescue another has that one's files.
const rescuePath = "/rescue"

// planRescue makes an ordinary workspace that also has a copy of another's disk.
// It reads none of that one's records, which may be what is damaged.
func (m *Manager) planRescue(ctx context.Context, req api.CreateRequest, _ *record) (builder, error) {
	if req.From != "" || req.Repo != "" || len(req.Volumes) > 0 {
		return nil, problem.New(problem.Invalid, "--rescue goes with none of --from, --repo and --volume").Next("leave those out")
	}
	if !m.exists(req.Rescue) {
		return nil, notFound(req.Rescue)
	}
	shape, err := shapeOf(req)
	if err != nil {
		return nil, err
	}
	return func(b *batch, w *observed) error {
		scratch, release, err := m.machines.Stage()
		if err != nil {
			return err
		}
		defer release()
		copied := driver.VolumeDir(scratch, 0)
		kind, subdir, err := m.salvage(b.ctx, req.Rescue, copied)
		if err != nil {
			return err
		}
		base := bases.Base{Shape: shape}
		if base.Driver, err = m.drivers.ForVolumes(b.ctx, kind, req.Isolation); err != nil {
			return err
		}
		if base.Template, base.Image, err = m.requestedImage(b.ctx, req); err != nil {
			return err
		}
		dir := w.dir.Machine()
		if err := m.bases.Clone(b.ctx, base, dir); err != nil {
			return err
		}
		contents, err := machine.Read(dir)
		if err != nil {
			return err
		}
		contents.Volumes = []machine.Volume{{Mount: agentproto.Mount{Path: rescuePath, Subdir: subdir}, Bytes: maxDisk}}
		if err := errors.Join(supervisor.DropMemory(w.dir), durable.Rename(copied, driver.VolumeDir(dir.Disk(), 0)), contents.Write(dir)); err != nil {
			return err
		}
		if err := b.launch(b.ctx, w); err != nil {
			return err
		}
		progress.Notice(ctx, "a copy of the files of %s is in %s: sbx cp --user root %s:%[2]s/PATH .", req.Rescue, rescuePath, w.name)
		return nil
	}, nil
}

func (m *Manager) salvage(ctx context.Context, name, dst string) (kind, subdir string, err error) {
	ctx, release, err := m.turns.take(ctx, name)
	if err != nil {
		return "", "", err
	}
	defer release()
	dir := m.home.Workspace(name)
	// One that is broken cannot be told to stop in any other way.
	if err := supervisor.Pause(ctx, dir); err != nil && !errors.Is(err, supervisor.ErrGone) {
		return "", "", fmt.Errorf("pause %s, to copy its disk: %w", name, err)
	}
	progress.Step(ctx, "Copying the disk of %s", name)
	for _, d := range m.drivers {
		if subdir, err := d.Salvage(ctx, dir.Machine().Disk(), dst); !errors.Is(err, driver.ErrOtherDriver) {
			return d.VolumeKind(), subdir, err
		}
	}
	return "", "", problem.New(problem.Conflict, "%s has no disk that can be read", name).Next("`sbx snapshot ls %s` lists its earlier states", name)
}
