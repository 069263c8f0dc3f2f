package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
)

// startAndSetUp takes the shortest way to a running workspace that is set up: a
// spare guest, a capture of the same set-up, or else the base and then the set-up itself.
func (c *creation) startAndSetUp(ctx context.Context, w *workspace, in recipe) (err error) {
	// This comes last of all that changes the image, so that a change of one service builds nothing else again.
	if in.base.Image, err = c.images.builder(in.req, nil).AddServices(ctx, in.base.Image, in.plan); err != nil {
		return err
	}
	// The set-up sees what the volumes hold, which no key could cover. Without a repository, it has nothing to be kept for.
	if len(w.record.Volumes) > 0 || in.repos.first() == nil && len(in.plan.Services) > 0 {
		return c.setUpFromBase(ctx, w, in)
	}
	if in.repos.first() == nil {
		return c.startFromPool(ctx, w, in)
	}
	key, err := c.setupKey(w, in)
	if err != nil {
		return err
	}
	if !in.req.Fresh {
		if w.spare, err = c.pool.Take(c.warm.SetupSource(key, in.base.Driver.Runtime), w.dir); err != nil {
			return err
		} else if w.spare != nil {
			return c.restoreSetup(ctx, w, in, key)
		}
		if found, err := c.warm.CloneSetup(ctx, key, w.dir.Machine()); err != nil {
			return err
		} else if found {
			return c.restoreSetup(ctx, w, in, key)
		}
	}
	if err := c.setUpFromBase(ctx, w, in); err != nil {
		return err
	}
	return c.captureSetup(ctx, w, key)
}

// setUpFromBase does in a new guest all that comes before the capture.
func (c *creation) setUpFromBase(ctx context.Context, w *workspace, in recipe) error {
	if err := c.warm.CloneBase(ctx, in.base, w.dir.Machine()); err != nil {
		return err
	}
	if err := c.startWithRepos(ctx, w, in); err != nil {
		return err
	}
	if first := in.repos.first(); first != nil {
		c.setGitIdentity(ctx, w, first.Identity())
	}
	for _, copy := range in.plan.Copies {
		if err := c.supervisors.Unpack(ctx, w.dir, copy.Dir, copy.WriteTar); err != nil {
			return fmt.Errorf("make the mount at %s: %w", copy.Dir, err)
		}
	}
	if err := c.askNewServices(ctx, w, agentproto.ServicesStart); err != nil {
		return err
	}
	// Set-up may need the services of features, such as Docker's.
	if err := c.startServices(ctx, w, in.plan.Entrypoints, nil); err != nil {
		return err
	}
	if err := c.supervisors.SetUp(ctx, w.dir, in.plan.SetUp); err != nil || len(in.plan.SetUp.Hooks) == 0 {
		return c.keepLog(ctx, w, err)
	}
	// A service that has failed meanwhile would otherwise be in every later create.
	return c.askNewServices(ctx, w, agentproto.ServicesCheck)
}

// startWithRepos starts the machine that is in place, and gives it its repositories.
func (c *creation) startWithRepos(ctx context.Context, w *workspace, in recipe) error {
	if in.repos.first() == nil && in.plan.Image == nil {
		return c.startNew(ctx, w)
	}
	before, err := machine.Read(w.dir.Machine())
	if err != nil {
		return err
	}
	contents := before
	if first := in.repos.first(); first != nil {
		contents.Git, contents.Repo, contents.Ref = in.repos.placed(in.plan.Checkout), first.Origin, first.Ref
	}
	if in.plan.Image == nil {
		contents.Config.Workdir = contents.Git.Repos[0].Dir
	} else {
		contents.Config, contents.ForwardPorts, contents.Services = in.plan.Config, in.plan.Ports, in.plan.Services
	}
	if err := refuseCoveredCheckouts(w.record.Volumes, contents.Git.Repos); err != nil {
		return err
	}
	if err := contents.Write(w.dir.Machine()); err != nil {
		return err
	}
	if err := c.startNew(ctx, w); err != nil || in.repos.first() == nil {
		return err
	}
	return c.copyRepos(ctx, w, in.repos.list, before.Git.Repos)
}

// startFromPool starts a workspace that is its base and nothing more.
func (c *creation) startFromPool(ctx context.Context, w *workspace, in recipe) error {
	source, err := c.warm.BaseSource(in.base)
	if err != nil {
		return err
	}
	if w.spare, err = c.pool.Take(source, w.dir); err != nil {
		return err
	}
	if w.spare == nil {
		return c.setUpFromBase(ctx, w, in)
	}
	return c.startNew(ctx, w)
}

func (c *creation) restoreSetup(ctx context.Context, w *workspace, in recipe, key string) error {
	progress.Step(ctx, "Restoring the set-up of %s", in.repos.first().Name)
	err := c.startWithRepos(ctx, w, in)
	// The capture may be at fault, and then every later create would fail too.
	if err != nil && ctx.Err() == nil && !problem.Is(err, problem.NoRoom) {
		if dropErr := c.warm.DropSetup(key); dropErr != nil {
			c.log.Error("could not drop a set-up", "error", dropErr)
		}
	}
	return err
}

// captureSetup fails only if the workspace is the worse for it.
func (c *creation) captureSetup(ctx context.Context, w *workspace, key string) error {
	progress.Step(ctx, "Capturing the set-up, for the next create")
	err := c.warm.KeepSetup(key, func(dst layout.Machine) error { return c.supervisors.Snapshot(ctx, w.dir, dst) })
	if err == nil {
		return nil
	}
	if gone := c.supervisors.Ready(ctx, w.dir); gone != nil {
		return fmt.Errorf("capture the set-up of %s: %w", w.name, gone)
	}
	progress.Notice(ctx, "the set-up was not kept for the next create: %v", err)
	return nil
}

// setupKey covers all that a set-up can see. It names what it leaves out of the
// request and the record, so that a new field of either is covered.
func (c *creation) setupKey(w *workspace, in recipe) (string, error) {
	req, r := in.req, w.record
	// A restored workspace is given its own.
	req.Name, req.Lease, req.Labels, req.Timers = "", "", nil, api.Timers{}
	r.ID, r.Batch, r.Lease, r.CreatedAt, r.Labels = "", "", "", time.Time{}, nil
	// These come after the capture, or reach the guest only through what is covered.
	req.OnStart, req.Fresh, req.LocalEnv, req.Tools, req.Personal = nil, false, nil, nil, nil

	var err error
	if r.Containment.Secrets, err = c.containment.secretsByValue(r.Containment.Secrets); err != nil {
		return "", err
	}
	// The agent of this build is in the saved memory.
	build, err := payload.ID()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	err = json.NewEncoder(sum).Encode([]any{
		req, r, in.repos.key(), in.plan, build,
		in.base.Driver.Name, in.base.Driver.Runtime, in.base.Shape, in.base.Image.ID, in.base.Image.Config,
	})
	return fmt.Sprintf("%s-%x", names.Slug(in.repos.first().Name), sum.Sum(nil)[:16]), err
}
