package workspace

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"sbx/internal/envvar"
	"sbx/internal/problem"
	"sbx/pkg/api"
	"sbx/templates"
)

// Templates describes the templates, and the images in the cache.
func (m *Manager) Templates() []api.Template { return templates.List(m.cache) }

// RemoveTemplate deletes a template or a cached image. What was made from it stays.
func (m *Manager) RemoveTemplate(name string) error { return templates.Remove(m.cache, name) }

// BuildTemplate runs a Dockerfile and names the result.
func (m *Manager) BuildTemplate(ctx context.Context, req api.BuildRequest) (api.Template, error) {
	if info, err := os.Stat(req.Context); req.Context != "" && (err != nil || !info.IsDir() || !filepath.IsAbs(req.Context)) {
		return api.Template{}, problem.New(problem.Invalid, "the build context %q is not the absolute path of a directory", req.Context).
			Next("name the directory that COPY is to read")
	}
	guest := api.CreateRequest{Driver: req.Driver, Isolation: req.Isolation, CPUs: req.CPUs, MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes}
	// A mistake is refused whether or not a step turns out to need a guest.
	_, shapeErr := shapeOf(guest)
	_, driverErr := m.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
	if err := cmp.Or(envvar.Check(req.Args), shapeErr, driverErr); err != nil {
		return api.Template{}, err
	}
	d := templates.Dockerfile{
		Name: cmp.Or(req.DockerfileName, "Dockerfile"), Text: []byte(req.Dockerfile),
		Context: req.Context, Target: req.Target, Args: req.Args, NoCache: req.NoCache,
	}
	if req.Ignore != nil {
		d.Ignore = append([]byte{}, *req.Ignore...)
	}
	builder := m.builder(guest, nil)
	builder.Template = m.template
	return builder.BuildTemplate(ctx, req.Name, d)
}
