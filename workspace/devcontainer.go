package workspace

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"sbx/gitsync"
	"sbx/internal/hook"
	"sbx/internal/host"
	"sbx/internal/image"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/internal/units"
	"sbx/templates"
)

// chooseImage follows the first repository's devcontainer.json, unless the request names an image.
func (c *creation) chooseImage() error {
	config, err := c.readDevContainer()
	if err != nil {
		return err
	}
	if config == nil {
		c.base.Template, c.base.Image, err = c.m.requestedImage(c.ctx, c.req)
		return err
	}
	if c.plan, err = config.Prepare(c.ctx, c.tools(), c.w.record.Env); err != nil {
		return err
	}
	c.base.Template, c.base.Image = c.plan.ImageName, c.plan.Image
	return c.meetNeeds()
}

// readDevContainer gives nil if no file applies. It runs initializeCommand.
func (c *creation) readDevContainer() (*templates.DevContainer, error) {
	first, named := c.repos.first(), cmp.Or(c.req.Image, c.req.Template)
	switch {
	case c.req.Devcontainer != "" && (first == nil || named != ""):
		return nil, problem.New(problem.Invalid, "--devcontainer needs a repository, and no template or image").Next("add --repo, and leave out --template and --image")
	case first == nil:
		return nil, nil
	case named != "":
		if found := templates.FindDevContainers(first.FS()); len(found) > 0 {
			progress.Notice(c.ctx, "%s is not used, as %s was asked for", found[0], named)
		}
		return nil, nil
	}
	config, err := templates.ReadDevContainer(c.source())
	if config == nil || err != nil {
		return nil, err
	}
	ran, err := config.Initialize(c.ctx, c.scratch)
	if !ran || err != nil || !c.req.Git.Dirty {
		return config, err
	}
	// What the command wrote is among the changes that come along. The user has had the clone's notices.
	if c.repos, err = c.m.fetchRepos(progress.With(c.ctx, func(progress.Event) {}), c.req, c.scratch); err != nil {
		return nil, err
	}
	return templates.ReadDevContainer(c.source())
}

func (c *creation) source() templates.DevContainerSource {
	first := c.repos.first()
	return templates.DevContainerSource{
		FS: first.FS(), Name: first.Name, Origin: first.Origin, Folder: workingTree(c.req.Repo),
		Path: c.req.Devcontainer, Trust: c.req.Trust, Env: c.req.LocalEnv,
	}
}

// workingTree gives the top of the host's checkout that repo is in, if there is one.
func workingTree(repo string) string {
	if !gitsync.IsLocal(repo) {
		return ""
	}
	dir, err := filepath.EvalSymlinks(repo)
	for ; err == nil; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
		// A bare repository has no checkout, whatever it lies in.
		if _, err := os.Stat(filepath.Join(dir, "objects", "pack")); err == nil && filepath.Base(dir) != ".git" || dir == "/" {
			break
		}
	}
	return ""
}

func (c *creation) tools() templates.DevContainerTools {
	return templates.DevContainerTools{
		Cache: c.m.cache, Scratch: c.scratch, Pull: c.m.pullImage, GVisor: c.base.Driver.Runtime.Isolation == "gvisor",
		Default: func(ctx context.Context) (string, *image.Image, error) { return c.m.requestedImage(ctx, c.req) },
		Build: func(ctx context.Context, b templates.DevContainerBuild) (*image.Image, error) {
			return c.m.buildImage(ctx, imageBuild{
				Context: b.Context, Dockerfile: b.Text, DockerfileName: b.Name, Target: b.Target, Args: b.Args, Images: b.Images,
				Driver: c.base.Driver.Name, For: c.w,
			})
		},
	}
}

// meetNeeds raises the sizes that the request leaves open to hostRequirements, as far as the host allows.
func (c *creation) meetNeeds() error {
	memory, _, err := host.Memory()
	if err != nil {
		return err
	}
	req, usual, needs := c.req, c.base.Shape, c.plan.Needs
	req.CPUs = cmp.Or(req.CPUs, max(usual.CPUs, min(needs.CPUs, runtime.NumCPU(), maxCPUs)))
	// A repository is not to take all of the host's memory by asking.
	req.MemoryBytes = cmp.Or(req.MemoryBytes, max(usual.MemoryBytes, min(needs.MemoryBytes, memory/4*3)))
	req.DiskBytes = cmp.Or(req.DiskBytes, max(usual.DiskBytes, min(needs.DiskBytes, maxDisk)))
	if c.base.Shape, err = shapeOf(req); err != nil {
		return err
	}
	short := func(what, needed, got string) {
		progress.Notice(c.ctx, "hostRequirements.%s asks for %s, and %s has %s", what, needed, c.w.name, got)
	}
	got := c.base.Shape
	if got.CPUs < needs.CPUs {
		short("cpus", strconv.Itoa(needs.CPUs), strconv.Itoa(got.CPUs))
	}
	if got.MemoryBytes < needs.MemoryBytes {
		short("memory", units.FormatSize(needs.MemoryBytes), units.FormatSize(got.MemoryBytes))
	}
	if got.DiskBytes < needs.DiskBytes {
		short("storage", units.FormatSize(needs.DiskBytes), units.FormatSize(got.DiskBytes))
	}
	return nil
}

// followPlan does in a new guest all that comes before the capture.
func (c *creation) followPlan() error {
	if c.plan == nil {
		return nil
	}
	for _, copy := range c.plan.Copies {
		if err := supervisor.Unpack(c.ctx, c.w.dir, copy.Dir, copy.WriteTar); err != nil {
			return fmt.Errorf("make the mount at %s: %w", copy.Dir, err)
		}
	}
	// Set-up may need the services of features, such as Docker's.
	if err := c.startServices(c.w, c.plan.Entrypoints, nil); err != nil {
		return err
	}
	return c.keepLog(c.w, supervisor.SetUp(c.ctx, c.w.dir, c.plan.SetUp))
}

// finish does what each workspace needs for itself, whether it was set up or restored.
func (c *creation) finish() error {
	if c.plan == nil {
		return c.startServices(c.w, hook.Sequence{}, c.req.OnStart)
	}
	if err := c.startServices(c.w, c.plan.OnStart, c.req.OnStart); err != nil {
		return err
	}
	if len(c.plan.Ports) > 0 {
		progress.Notice(c.ctx, "`sbx forward %s` forwards its ports: %s", c.w.name, strings.Trim(fmt.Sprint(c.plan.Ports), "[]"))
	}
	return nil
}
