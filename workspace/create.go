package workspace

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/envvar"
	"sbx/internal/base/image"
	"sbx/internal/base/isolation"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/warm"
)

// creation makes workspaces: from an image, a snapshot, a damaged disk, or by a fork.
type creation struct {
	*stateDir
	containment *containment
	git         *gitAccess
	images      *images
	power       *power
	removal     *removal
	expiry      *expiry
	// plainImage gives the default template, with its name.
	plainImage func(context.Context) (string, *image.Image, error)
}

// Create makes a running workspace.
func (c *creation) Create(ctx context.Context, req api.CreateRequest) (api.Workspace, error) {
	r, err := c.newRecord(ctx, req)
	switch {
	case err != nil:
		return api.Workspace{}, err
	case req.Rescue != "":
		return c.createRescue(ctx, req, r)
	case req.From != "":
		return c.createFromSnapshot(ctx, req, r)
	}
	// What is cheap to refuse is refused before a name is taken.
	var base warm.Base
	if base.Shape, err = shapeOf(req); err != nil {
		return api.Workspace{}, err
	}
	// Each round but the last has the automatic choice pass over one more driver.
	for {
		if base.Driver, err = c.drivers.Ready(ctx, req.Driver, req.Isolation); err != nil {
			return api.Workspace{}, err
		}
		base.Driver.TellOnce(ctx, c.home)
		created, err := c.createOn(ctx, req, r, base)
		if err == nil {
			base.Driver.NoteSuccess()
		}
		if err == nil || !c.driverIsToBlame(ctx, base.Driver, err) || cmp.Or(req.Driver, drivers.Auto) != drivers.Auto {
			return created, err
		}
	}
}

func (c *creation) createOn(ctx context.Context, req api.CreateRequest, r record, base warm.Base) (api.Workspace, error) {
	if err := c.checkVolumes(req.Volumes, base.Driver); err != nil {
		return api.Workspace{}, err
	}
	b, w, err := c.reserve(ctx, req, r, r.sized(base.Shape))
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
	return b.commitUnless(c.buildFromImage(b, w, req, base))
}

// A recipe is all that goes into a workspace that is made from an image.
type recipe struct {
	req   api.CreateRequest
	repos repos
	base  warm.Base
	// plan is empty unless a devcontainer.json or a Compose project applies.
	plan templates.DevContainerPlan
}

// buildFromImage fills and starts a reserved workspace. base has its driver and its size.
func (c *creation) buildFromImage(b *batch, w *workspace, req api.CreateRequest, base warm.Base) error {
	ctx := b.ctx
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()

	// The repositories come first: a mistyped address should not cost a template build.
	repos, err := c.git.fetchRepos(ctx, req, scratch)
	if err != nil {
		return err
	}
	config, repos, err := c.readDevContainer(ctx, req, repos, scratch)
	if err != nil {
		return err
	}

	// The image is the one that the request names, or else the devcontainer.json's.
	var plan templates.DevContainerPlan
	if config == nil {
		base.Template, base.Image, err = c.images.requestedImage(ctx, req)
	} else {
		base, plan, err = c.prepareDevContainer(ctx, w, req, config, base, scratch)
	}
	if err == nil {
		err = b.claim(w, w.record.sized(base.Shape)) // hostRequirements may have raised it
	}
	if err == nil && req.Template != "" {
		base.Start, err = image.StartOf(base.Image.Labels)
	}
	if err != nil {
		return err
	}

	in := recipe{req, repos, base, plan}
	if err := c.addLayers(ctx, w, &in); err != nil {
		return err
	}
	if err := c.startAndSetUp(ctx, w, in); err != nil {
		return err
	}
	if err := c.personalize(ctx, w, in); err != nil {
		return err
	}

	// Each workspace does this for itself, whether it was set up or restored from a set-up.
	if err := c.startServices(ctx, w, plan.OnStart, req.OnStart); err != nil {
		return err
	}
	if len(plan.Ports) > 0 && req.Lease == "" {
		progress.Notice(ctx, "`sbx forward %s` forwards the ports that the project lists: %s", w.name, strings.Trim(fmt.Sprint(plan.Ports), "[]"))
	}
	return nil
}

// newRecord checks a request, and gives what the workspace will keep of it.
func (c *creation) newRecord(ctx context.Context, req api.CreateRequest) (record, error) {
	mounts, mountsErr := cleanMounts(req.Volumes)
	r := record{Env: withTimeZone(req.Env, req.Personal), Labels: req.Labels, Lease: req.Lease, Volumes: mounts}
	r.Git.Push = req.Git.Push
	// These only look, so it does no harm that all of them run.
	err := cmp.Or(envvar.Check(req.Env), checkLabels(req.Labels), checkOnStart(req.OnStart), checkCompose(req), isolation.CheckDemand(req.Isolation),
		c.removal.checkLease(req.Lease), timers.Check(req.Timers), mountsErr, checkRepos(req), checkTools(req), checkPersonal(req.Personal))
	if err != nil {
		return r, err
	}
	r.Containment, err = c.containment.plan(ctx, req)
	return r, err
}

// reserve begins a batch of one, whose end the caller defers.
func (c *creation) reserve(ctx context.Context, req api.CreateRequest, r record, size api.Resources) (*batch, *workspace, error) {
	b, err := c.newBatch(ctx)
	if err != nil {
		return nil, nil, err
	}
	b.timers, b.size = req.Timers, size
	if err := b.addNamed(req, r); err != nil {
		b.end()
		return nil, nil, err
	}
	w := b.members[0]
	b.ctx = sponsor{w.holder(), w.subject(), size}.in(b.ctx)
	return b, w, nil
}

// addNamed reserves the name asked for, or else one after the repository or the snapshot.
func (b *batch) addNamed(req api.CreateRequest, r record) error {
	if req.Name != "" {
		return b.add(req.Name, r)
	}
	source := strings.TrimSuffix(strings.TrimRight(gitsync.Redact(req.Repo), "/"), ".git")
	stem := cmp.Or(names.Slug(req.From), names.Slug(source[strings.LastIndexAny(source, "/:")+1:]), composeName(req.Compose), "box")
	err := b.add(stem, r)
	if problem.Is(err, problem.Exists) || problem.Is(err, problem.Invalid) {
		return b.addNumbered(stem, 2, r)
	}
	return err
}

// startNew starts a reserved workspace whose machine is in place.
func (c *creation) startNew(ctx context.Context, w *workspace) (err error) {
	if w.machine, err = machine.Read(w.dir.Machine()); err != nil {
		return err
	}
	if err := c.power.startSupervisor(ctx, w, true); err != nil {
		return warm.KeepLog(ctx, c.home, w.dir, fmt.Errorf("start %s: %w", w.name, err))
	}
	return c.tellStart(ctx, w)
}
