package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"strings"

	"sbx/gitsync"
	"sbx/internal/drivers"
	"sbx/internal/envvar"
	"sbx/internal/fault"
	"sbx/internal/machine"
	"sbx/internal/names"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/bases"
)

// checkouts is the guest's directory for repositories.
const checkouts = "/workspace"

// Create makes a running workspace.
func (m *Manager) Create(ctx context.Context, req api.CreateRequest) (api.Workspace, error) {
	if err := cmp.Or(envvar.Check(req.Env), checkLabels(req.Labels), drivers.CheckDemand(req.Isolation)); err != nil {
		return api.Workspace{}, err
	}
	plan := m.planFromTemplate
	if req.From != "" {
		plan = m.planFromSnapshot
	}
	r := record{Env: req.Env, Labels: req.Labels}
	build, err := plan(ctx, req, &r)
	if err != nil {
		return api.Workspace{}, err
	}
	b, err := m.newBatch(ctx)
	if err != nil {
		return api.Workspace{}, err
	}
	defer b.end()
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
	choice, err := m.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
	if err != nil {
		return nil, err
	}
	return func(b *batch, w *observed) error {
		scratch, release, err := m.machines.Stage()
		if err != nil {
			return err
		}
		defer release()
		// The repository comes first: a mistyped address should not cost a template build.
		var checkout *gitsync.Checkout
		if req.Repo != "" {
			if checkout, err = gitsync.Clone(b.ctx, req.Repo, req.Ref, scratch); err != nil {
				return err
			}
		}
		template := cmp.Or(req.Template, templates.Default)
		img, err := templates.Get(b.ctx, m.cache, template)
		if err != nil {
			return err
		}
		base := bases.Base{Driver: choice, Template: template, Image: img, Shape: shape}
		if err := m.bases.Clone(b.ctx, base, w.dir.Machine()); err != nil {
			return err
		}
		if checkout == nil {
			return b.launch(b.ctx, w)
		}
		return b.launchWith(w, checkout)
	}, nil
}

func (b *batch) launchWith(w *observed, checkout *gitsync.Checkout) error {
	contents, err := machine.Read(w.dir.Machine())
	if err != nil {
		return err
	}
	contents.Repo, contents.Ref = checkout.Origin, checkout.Ref
	contents.Config.Workdir = path.Join(checkouts, checkout.Name)
	if err := contents.Write(w.dir.Machine()); err != nil {
		return err
	}
	if err := b.launch(b.ctx, w); err != nil {
		return err
	}
	if err := fault.At("checkout"); err != nil {
		return err
	}
	progress.Step(b.ctx, "Copying %s into %s", checkout.Name, w.name)
	if err := supervisor.Unpack(b.ctx, w.dir, contents.Config.Workdir, checkout.WriteTar); err != nil {
		return fmt.Errorf("copy the repository into %s: %w", w.name, err)
	}
	return nil
}

func (m *Manager) planFromSnapshot(_ context.Context, req api.CreateRequest, r *record) (builder, error) {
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
		{"template", req.Template != ""},
		{"driver", req.Driver != "" && req.Driver != drivers.Auto && req.Driver != contents.Driver},
		{"cpus", req.CPUs != 0 && req.CPUs != contents.Shape.CPUs},
		{"memory", req.MemoryBytes != 0 && req.MemoryBytes != contents.Shape.MemoryBytes},
		{"disk", req.DiskBytes != 0 && req.DiskBytes != contents.Shape.DiskBytes},
	} {
		if option.differs {
			return nil, problem.New(problem.Invalid, "the snapshot %s settles --%s", req.From, option.flag).Next("leave out --%s or --from", option.flag)
		}
	}
	if err := drivers.CheckIsolation(req.Isolation, contents.Isolation); err != nil {
		return nil, err
	}
	r.Snapshot, r.Env = req.From, map[string]string{}
	maps.Copy(r.Env, origin.Env)
	maps.Copy(r.Env, req.Env)
	return func(b *batch, w *observed) error {
		if err := m.snapshots.Clone(b.ctx, req.From, w.dir.Machine()); err != nil {
			return err
		}
		return b.launch(b.ctx, w)
	}, envvar.Check(r.Env)
}
