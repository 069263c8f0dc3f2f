package workspace

import (
	"cmp"
	"context"
	"runtime"
	"strconv"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/templates"
	"sbx/workspace/internal/warm"
)

// readDevContainer gives nil if neither a devcontainer.json nor a Compose project applies.
// It runs initializeCommand, and
// gives the repositories as they are after that.
func (c *creation) readDevContainer(ctx context.Context, req api.CreateRequest, r repos, scratch string) (*templates.DevContainer, repos, error) {
	first, named := r.first(), cmp.Or(req.Image, req.Template)
	switch {
	case req.Devcontainer != "" && (first == nil || named != ""):
		return nil, r, problem.New(problem.Invalid, "--devcontainer needs a repository, and no template or image").Next("add --repo, and leave out --template and --image")
	case first != nil && named != "":
		if found := devContainerSource(req, first).Find(); len(found) > 0 {
			progress.Notice(ctx, "%s is not used, because --template or --image asks for %s", found[0], named)
		}
	}
	config, err := templates.ReadDevContainer(devContainerSource(req, first))
	if config == nil || err != nil {
		return nil, r, err
	}
	ran, err := config.Initialize(ctx, scratch)
	if !ran || err != nil || !req.Git.Dirty {
		return config, r, err
	}
	// What the command wrote is among the changes that come along. The user has had the clone's notices.
	if r, err = c.git.fetchRepos(progress.With(ctx, func(progress.Event) {}), req, scratch); err != nil {
		return nil, r, err
	}
	config, err = templates.ReadDevContainer(devContainerSource(req, r.first()))
	return config, r, err
}

func devContainerSource(req api.CreateRequest, first *gitsync.Checkout) templates.DevContainerSource {
	source := templates.DevContainerSource{
		Path: req.Devcontainer, Ignored: first == nil || req.Image+req.Template != "", Compose: req.Compose, Trust: req.Trust, Env: req.LocalEnv,
	}
	if first == nil {
		source.Name = composeName(req.Compose)
		return source
	}
	source.FS, source.Name, source.Origin = first.FS(), first.Name, first.Origin
	if gitsync.IsLocal(req.Repo) {
		source.Folder, source.Within = host.WorkingTree(req.Repo)
	} else if address, err := gitaddr.Parse(req.Repo); err == nil {
		// The address of a folder's web page ends in the ref and then the folder.
		if within, ok := strings.CutPrefix(address.Readings()[0].Page, first.Ref+"/"); ok {
			source.Within = within
		}
	}
	return source
}

// prepareDevContainer pulls or builds the image of config, and gives base with that image and the size that config needs.
func (c *creation) prepareDevContainer(ctx context.Context, w *workspace, req api.CreateRequest, config *templates.DevContainer, base warm.Base, scratch string) (warm.Base, templates.DevContainerPlan, error) {
	plan, err := config.Prepare(ctx, templates.DevContainerTools{
		Cache: c.cache, Scratch: scratch, Pull: c.images.pullImage, GVisor: base.Driver.Runtime.Isolation == "gvisor",
		Default: func(ctx context.Context) (string, *image.Image, error) { return c.images.requestedImage(ctx, req) },
		Build: func(ctx context.Context, b templates.DevContainerBuild) (*image.Image, error) {
			return c.images.buildImage(ctx, b, base.Driver.Name, w)
		},
	}, w.composeEnv())
	if err != nil {
		return base, templates.DevContainerPlan{}, err
	}
	base.Template, base.Image = plan.ImageName, plan.Image
	base.Shape, err = shapeForNeeds(ctx, w.name, req, base.Shape, plan.Needs)
	return base, *plan, err
}

// shapeForNeeds raises the sizes that the request leaves open to hostRequirements, as far as the host allows.
func shapeForNeeds(ctx context.Context, name string, req api.CreateRequest, usual, needs driver.Shape) (driver.Shape, error) {
	memory, _, err := host.Memory()
	if err != nil {
		return usual, err
	}
	req.CPUs = cmp.Or(req.CPUs, max(usual.CPUs, min(needs.CPUs, runtime.NumCPU(), maxCPUs)))
	// A repository is not to take all of the host's memory by asking.
	req.MemoryBytes = cmp.Or(req.MemoryBytes, max(usual.MemoryBytes, min(needs.MemoryBytes, memory/4*3)))
	req.DiskBytes = cmp.Or(req.DiskBytes, max(usual.DiskBytes, min(needs.DiskBytes, maxDisk)))
	got, err := shapeOf(req)
	if err != nil {
		return got, err
	}
	short := func(what, needed, got string) {
		progress.Notice(ctx, "hostRequirements.%s asks for %s, and %s has %s", what, needed, name, got)
	}
	if got.CPUs < needs.CPUs {
		short("cpus", strconv.Itoa(needs.CPUs), strconv.Itoa(got.CPUs))
	}
	if got.MemoryBytes < needs.MemoryBytes {
		short("memory", units.FormatSize(needs.MemoryBytes), units.FormatSize(got.MemoryBytes))
	}
	if got.DiskBytes < needs.DiskBytes {
		short("storage", units.FormatSize(needs.DiskBytes), units.FormatSize(got.DiskBytes))
	}
	return got, nil
}
