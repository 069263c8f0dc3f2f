package workspace

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/snapshot"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/warm"
)

func (c *creation) createFromSnapshot(ctx context.Context, req api.CreateRequest, r record) (api.Workspace, error) {
	origin, contents, err := c.snapshots.Inspect(req.From)
	if err != nil {
		return api.Workspace{}, err
	}
	if err := refuseSettledOptions(req, contents); err != nil {
		return api.Workspace{}, err
	}
	// The driver is asked, since the record may be a stranger's.
	choice, err := c.drivers.ChooseWithin(ctx, contents.Driver, req.Isolation)
	if err != nil {
		return api.Workspace{}, err
	}
	r.Snapshot, r.Env = req.From, map[string]string{}
	maps.Copy(r.Env, origin.Env)
	maps.Copy(r.Env, req.Env)
	if err := cmp.Or(c.checkVolumes(r.Volumes, choice), refuseCoveredCheckouts(r.Volumes, contents.Git.Repos), envvar.Check(r.Env)); err != nil {
		return api.Workspace{}, err
	}
	b, w, err := c.reserve(ctx, req, r, resourcesOf(r, contents, true, true))
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
	return b.commitUnless(c.buildFromSnapshot(b.ctx, w, req, origin, choice.Runtime))
}

func (c *creation) buildFromSnapshot(ctx context.Context, w *workspace, req api.CreateRequest, origin snapshot.Origin, runtime driver.Runtime) (err error) {
	clone := func(ctx context.Context, dst layout.Machine) error { return c.snapshots.Clone(ctx, req.From, dst) }
	// Otherwise it boots.
	if !req.FilesOnly && len(w.record.Volumes) == 0 {
		w.spare, err = c.pool.Take(warm.CaptureSource(c.home.Snapshot(req.From).Machine(), runtime, clone), w.dir)
	}
	if err == nil && w.spare == nil {
		err = clone(ctx, w.dir.Machine())
	}
	if err != nil {
		return err
	}
	if req.FilesOnly {
		contents, err := machine.Read(w.dir.Machine())
		if err != nil {
			return err
		}
		// Its checkouts become plain directories: it gets no grant, and no git is run in them.
		contents.Git = checkouts.Contents{}
		if err := keepFilesOnly(w.dir, contents); err != nil {
			return err
		}
	}
	if err := c.startNew(ctx, w); err != nil {
		return err
	}
	w.assumeHead(origin)
	return c.startServices(ctx, w, hook.Sequence{}, req.OnStart)
}

// keepFilesOnly makes contents the record of a machine, and leaves nothing in it that would run by itself.
func keepFilesOnly(dir layout.Workspace, contents machine.Record) error {
	contents.OnStart, contents.Services = nil, nil
	return errors.Join(machine.DropMemory(dir), contents.Write(dir.Machine()))
}

func refuseSettledOptions(req api.CreateRequest, contents machine.Record) error {
	for _, option := range []struct {
		flag    string
		differs bool
	}{
		{"repo", req.Repo != ""},
		{"ref", req.Ref != ""},
		{"devcontainer", req.Devcontainer != ""},
		{"fresh", req.Fresh},
		{"tool", len(req.Tools) > 0},
		{"personal", req.Personal != nil},
		{"template", req.Template != ""},
		{"image", req.Image != ""},
		{"driver", req.Driver != "" && req.Driver != drivers.Auto && req.Driver != contents.Driver},
		{"cpus", req.CPUs != 0 && req.CPUs != contents.Shape.CPUs},
		{"memory", req.MemoryBytes != 0 && req.MemoryBytes != contents.Shape.MemoryBytes},
		{"disk", req.DiskBytes != 0 && req.DiskBytes != contents.Shape.DiskBytes},
	} {
		if option.differs {
			return problem.New(problem.Invalid, "the snapshot %s settles --%s, which cannot be changed with --from", req.From, option.flag).Next("leave out --%s or --from", option.flag)
		}
	}
	return nil
}
