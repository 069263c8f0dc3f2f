package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"sbx/internal/base/envvar"
	"sbx/internal/base/image"
	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/hook"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/warm"
)

// Templates describes the templates, and the images in the cache.
func (i *images) Templates() []api.Template { return templates.List(i.cache) }

// RemoveTemplate deletes a template or a cached image. What was made from it stays.
func (i *images) RemoveTemplate(name string) error {
	defer i.meter.touch(touchedTemplates)
	return templates.Remove(i.cache, name)
}

// BuildTemplate runs a Dockerfile and names the result.
func (i *images) BuildTemplate(ctx context.Context, req api.BuildRequest) (api.Template, error) {
	if info, err := os.Stat(req.Context); req.Context != "" && (err != nil || !info.IsDir() || !filepath.IsAbs(req.Context)) {
		return api.Template{}, problem.New(problem.Invalid, "the build context %q is not the absolute path of a directory", req.Context).
			Next("name the directory that COPY is to read")
	}
	guest := api.CreateRequest{Driver: req.Driver, Isolation: req.Isolation, CPUs: req.CPUs, MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes}
	// A mistake is refused whether or not a step turns out to need a guest.
	shape, shapeErr := shapeOf(guest)
	labels := image.Start{Command: req.Start, Ready: req.Ready, Ports: req.Ports}.Labels()
	_, startErr := image.StartOf(labels)
	choice, driverErr := i.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
	if err := cmp.Or(envvar.Check(req.Args), isolation.CheckDemand(req.Isolation), shapeErr, driverErr, startErr); err != nil {
		return api.Template{}, err
	}
	by := sponsor{holder: rand.Text(), size: computeOf(shape)}
	release, err := i.claim(ctx, "building "+req.Name, by.holder, by.size)
	if err != nil {
		return api.Template{}, err
	}
	defer release()
	defer i.meter.touch(touchedTemplates)
	ctx = by.in(ctx)
	choice.TellOnce(ctx, i.home)
	d := templates.Dockerfile{
		Name: cmp.Or(req.DockerfileName, "Dockerfile"), Text: []byte(req.Dockerfile),
		Context: req.Context, Target: req.Target, Args: req.Args, NoCache: req.NoCache, Labels: labels,
	}
	if req.Ignore != nil {
		d.Ignore = append([]byte{}, *req.Ignore...)
	}
	builder := i.builder(guest, nil)
	builder.Template = i.template
	builder.Try = func(ctx context.Context, img *image.Image, start image.Start) error {
		if err := i.checkDiskFree(ctx); err != nil {
			return err
		}
		return i.warm.Prepare(ctx, warm.Base{Driver: choice, Template: req.Name, Image: img, Shape: shape, Start: start})
	}
	builder.Admit = func(ctx context.Context, bytes int64) (func(), error) {
		return i.claim(ctx, "the template "+req.Name, "templates/"+req.Name, api.Resources{DiskBytes: bytes})
	}
	return builder.BuildTemplate(hostnet.ForStranger(ctx, req.Untrusted), req.Name, d)
}

// tellStart lets what the template started know the variables of the new workspace that it finds itself in.
func (c *creation) tellStart(ctx context.Context, w *workspace) error {
	if !warm.HasStart(w.machine) {
		return nil
	}
	quiet := progress.With(ctx, func(e progress.Event) {
		if e.Step == "" {
			progress.Report(ctx, e)
		}
	})
	return c.supervisors.SetUp(quiet, w.dir, hook.Sequence{Hooks: []hook.Hook{warm.EnvHook()}})
}
