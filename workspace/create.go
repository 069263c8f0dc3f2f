package workspace

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"sbx/gitsync"
	"sbx/internal/drivers"
	"sbx/internal/envvar"
	"sbx/internal/hook"
	"sbx/internal/isolation"
	"sbx/internal/machine"
	"sbx/internal/names"
	"sbx/internal/problem"
	"sbx/internal/timers"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/bases"
)

// Create makes a running workspace.
func (m *Manager) Create(ctx context.Context, req api.CreateRequest) (api.Workspace, error) {
	if err := cmp.Or(envvar.Check(req.Env), checkLabels(req.Labels), checkOnStart(req.OnStart), isolation.CheckDemand(req.Isolation), m.checkLease(req.Lease)); err != nil {
		return api.Workspace{}, err
	}
	if err := timers.Check(req.Timers); err != nil {
		return api.Workspace{}, err
	}
	plan := m.planFromTemplate
	if req.Rescue != "" {
		plan = m.planRescue
	} else if req.From != "" {
		plan = m.planFromSnapshot
	}
	mounts, err := cleanMounts(req.Volumes)
	if err != nil {
		return api.Workspace{}, err
	}
	r := record{Env: req.Env, Labels: req.Labels, Lease: req.Lease, Volumes: mounts}
	r.Git.Push = req.Git.Push
	if err := checkRepos(req); err != nil {
		return api.Workspace{}, err
	}
	if err := m.planContainment(ctx, req, &r); err != nil {
		return api.Workspace{}, err
	}
	build, err := plan(ctx, req, &r)
	if err != nil {
		return api.Workspace{}, err
	}
	b, err := m.newBatch(ctx)
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
	b.timers = req.Timers
	if err := b.addNamed(req, r); err != nil {
		return api.Workspace{}, err
	}
	if err := explain(b.ctx, build(b, b.members[0])); err != nil {
		return api.Workspace{}, err
	}
	made, err := b.commit()
	if err != nil {
		return api.Workspace{}, err
	}
	return made[0], nil
}

// addNamed reserves the name asked for, or else one after the repository or the snapshot.
func (b *batch) addNamed(req api.CreateRequest, r record) error {
	if req.Name != "" {
		return b.add(req.Name, r)
	}
	source := strings.TrimSuffix(strings.TrimRight(gitsync.Redact(req.Repo), "/"), ".git")
	stem := cmp.Or(names.Slug(req.From), names.Slug(source[strings.LastIndexAny(source, "/:")+1:]), "box")
	err := b.add(stem, r)
	if problem.Is(err, problem.Exists) || problem.Is(err, problem.Invalid) {
		return b.addNumbered(stem, 2, r)
	}
	return err
}

// A builder fills a reserved workspace and starts it. The plan that returns
// one has already refused all that can be refused cheaply.
type builder func(*batch, *observed) error

func (m *Manager) planFromTemplate(ctx context.Context, req api.CreateRequest, _ *record) (builder, error) {
	if req.Ref != "" && req.Repo == "" {
		return nil, problem.New(problem.Invalid, "--ref needs a repository").Next("add --repo URL")
	}
	shape, err := shapeOf(req)
	if err != nil {
		return nil, err
	}
	choice, err := m.drivers.Ready(ctx, req.Driver, req.Isolation)
	if err == nil {
		err = m.checkVolumes(req.Volumes, choice)
	}
	if err != nil {
		return nil, err
	}
	return func(b *batch, w *observed) error {
		scratch, release, err := m.machines.Stage()
		if err != nil {
			return err
		}
		defer release()
		c := &creation{batch: b, w: w, req: req, scratch: scratch, base: bases.Base{Driver: choice, Shape: shape}}
		return c.run()
	}, nil
}

// A creation is one workspace on its way from an image to being ready.
type creation struct {
	*batch
	w       *observed
	req     api.CreateRequest
	scratch string

	repos *repos
	base  bases.Base
	// plan is nil unless a devcontainer.json applies.
	plan *templates.DevContainerPlan
}

func (c *creation) run() error {
	// The repositories come first: a mistyped address should not cost a template build.
	return inOrder(c.clone, c.chooseImage, c.setUp, c.finish)
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *creation) clone() (err error) {
	c.repos, err = c.m.fetchRepos(c.ctx, c.req, c.scratch)
	return err
}

// start launches the machine that is in place, and gives it its repositories.
func (c *creation) start() error {
	if c.repos.first() != nil {
		contents, err := machine.Read(c.w.dir.Machine())
		if err != nil {
			return err
		}
		c.describe(&contents)
		if err := refuseCoveredCheckouts(c.w.record.Volumes, contents.Git.Repos); err != nil {
			return err
		}
		if err := contents.Write(c.w.dir.Machine()); err != nil {
			return err
		}
	}
	if err := c.launch(c.ctx, c.w); err != nil {
		return err
	}
	return c.putRepos(c.w, c.repos)
}

// describe enters in a machine's record what the repositories make of it.
func (c *creation) describe(contents *machine.Record) {
	if c.plan == nil {
		c.repos.describe(contents, "")
		return
	}
	c.repos.describe(contents, c.plan.Checkout)
	contents.Config, contents.ForwardPorts = c.plan.Config, c.plan.Ports
}

func (m *Manager) planFromSnapshot(ctx context.Context, req api.CreateRequest, r *record) (builder, error) {
	origin, contents, err := m.snapshots.Inspect(req.From)
	if err != nil {
		return nil, err
	}
	for _, option := range []struct {
		flag    string
		differs bool
	}{
		{"repo", req.Repo != ""},
		{"ref", req.Ref != ""},
		{"devcontainer", req.Devcontainer != ""},
		{"fresh", req.Fresh},
		{"template", req.Template != ""},
		{"image", req.Image != ""},
		{"driver", req.Driver != "" && req.Driver != drivers.Auto && req.Driver != contents.Driver},
		{"cpus", req.CPUs != 0 && req.CPUs != contents.Shape.CPUs},
		{"memory", req.MemoryBytes != 0 && req.MemoryBytes != contents.Shape.MemoryBytes},
		{"disk", req.DiskBytes != 0 && req.DiskBytes != contents.Shape.DiskBytes},
	} {
		if option.differs {
			return nil, problem.New(problem.Invalid, "the snapshot %s settles --%s", req.From, option.flag).Next("leave out --%s or --from", option.flag)
		}
	}
	// The driver is asked, since the record may be a stranger's.
	choice, err := m.drivers.ChooseWithin(ctx, contents.Driver, req.Isolation)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(m.checkVolumes(r.Volumes, choice), refuseCoveredCheckouts(r.Volumes, contents.Git.Repos)); err != nil {
		return nil, err
	}
	r.Snapshot, r.Env = req.From, map[string]string{}
	maps.Copy(r.Env, origin.Env)
	maps.Copy(r.Env, req.Env)
	return func(b *batch, w *observed) error {
		if err := m.snapshots.Clone(b.ctx, req.From, w.dir.Machine()); err != nil {
			return err
		}
		if err := b.launch(b.ctx, w); err != nil {
			return err
		}
		return b.startServices(w, hook.Sequence{}, req.OnStart)
	}, envvar.Check(r.Env)
}
