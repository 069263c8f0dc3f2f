package workspace

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"sbx/internal/base/envvar"
	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/templates"
)

// Templates describes the templates, and the images in the cache.
func (i *images) Templates() []api.Template { return templates.List(i.cache) }

// RemoveTemplate deletes a template or a cached image. What was made from it stays.
func (i *images) RemoveTemplate(name string) error { return templates.Remove(i.cache, name) }

// BuildTemplate runs a Dockerfile and names the result.
func (i *images) BuildTemplate(ctx context.Context, req api.BuildRequest) (api.Template, error) {
	if info, err := os.Stat(req.Context); req.Context != "" && (err != nil || !info.IsDir() || !filepath.IsAbs(req.Context)) {
		return api.Template{}, problem.New(problem.Invalid, "the build context %q is not the absolute path of a directory", req.Context).
			Next("name the directory that COPY is to read")
	}
	guest := api.CreateRequest{Driver: req.Driver, Isolation: req.Isolation, CPUs: req.CPUs, MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes}
	// A mistake is refused whether or not a step turns out to need a guest.
	_, shapeErr := shapeOf(guest)
	choice, driverErr := i.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
	if err := cmp.Or(envvar.Check(req.Args), isolation.CheckDemand(req.Isolation), shapeErr, driverErr); err != nil {
		return api.Template{}, err
	}
	choice.TellOnce(ctx, i.home)
	d := templates.Dockerfile{
		Name: cmp.Or(req.DockerfileName, "Dockerfile"), Text: []byte(req.Dockerfile),
		Context: req.Context, Target: req.Target, Args: req.Args, NoCache: req.NoCache,
	}
	if req.Ignore != nil {
		d.Ignore = append([]byte{}, *req.Ignore...)
	}
	builder := i.builder(guest, nil)
	builder.Template = i.template
	return builder.BuildTemplate(ctx, req.Name, d)
}
