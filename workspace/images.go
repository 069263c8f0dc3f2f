package workspace

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"sbx/internal/image"
	"sbx/internal/problem"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/bases"
	"sbx/workspace/internal/buildguest"
)

// requestedImage gives the image that a request names, and what to call it in the workspace's record.
func (m *Manager) requestedImage(ctx context.Context, req api.CreateRequest) (name string, img *image.Image, err error) {
	name = cmp.Or(req.Image, req.Template, templates.Default)
	switch {
	case req.Image == "":
		img, err = m.template(ctx, name)
	case req.Template != "":
		err = problem.New(problem.Invalid, "--image and --template both name the root file system").Next("leave one out")
	case filepath.IsAbs(name):
		img, err = m.builder(api.CreateRequest{}, nil).Load(ctx, name)
	default:
		img, err = m.pullImage(ctx, name)
	}
	return name, img, err
}

// pullImage gives an image from a registry, and never one from the host's
// files, so ref may come from an untrusted repository.
func (m *Manager) pullImage(ctx context.Context, ref string) (*image.Image, error) {
	return m.builder(api.CreateRequest{}, nil).Pull(ctx, ref)
}

// imageBuild describes the build of a Dockerfile, which may be untrusted.
type imageBuild struct {
	// Context is the host directory that COPY reads. Nothing outside it is read. Empty means none.
	Context    string
	Dockerfile []byte
	// DockerfileName is for errors.
	DockerfileName string
	Target         string
	Args           map[string]string
	// Images are the names that FROM resolves first.
	Images map[string]*image.Image
	// Driver runs the RUN instructions.
	Driver string
	// For is the workspace that needs the image. The build has its egress policy, and none of its secrets.
	For *observed
}

func (m *Manager) buildImage(ctx context.Context, b imageBuild) (*image.Image, error) {
	builder := m.builder(api.CreateRequest{Driver: b.Driver}, b.For)
	// The built-in templates are everyone's, so no workspace's rules apply to their builds.
	builder.Template = m.template
	return builder.Build(ctx, templates.Dockerfile{
		Context: b.Context, Text: b.Dockerfile, Name: b.DockerfileName, Target: b.Target, Args: b.Args, Images: b.Images,
	})
}

// template gives a template, building it first if it is built in.
func (m *Manager) template(ctx context.Context, name string) (*image.Image, error) {
	return m.builder(api.CreateRequest{}, nil).Get(ctx, name)
}

// builder runs steps on the driver and the size of machine that req names, on behalf of w unless that is nil.
func (m *Manager) builder(req api.CreateRequest, w *observed) templates.Builder {
	builder := templates.Builder{Cache: m.cache, StartWithoutKernel: m.starter(api.CreateRequest{Driver: "gvisor"}, supervisor.Containment{})}
	var containment supervisor.Containment
	if w != nil {
		containment = m.containment(w)
		// What a step fetched with a secret would reach the next build, which may not have it.
		containment.Secrets = nil
		builder.Network = fmt.Sprintf("%#v", containment.Egress)
	}
	builder.Start = m.starter(req, containment)
	return builder
}

func (m *Manager) starter(req api.CreateRequest, containment supervisor.Containment) func(context.Context, string, *image.Image) (templates.Guest, error) {
	return func(ctx context.Context, name string, img *image.Image) (templates.Guest, error) {
		shape, err := shapeOf(req)
		if err != nil {
			return nil, err
		}
		choice, err := m.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
		if err := cmp.Or(err, checkMemoryFree(shape), m.checkDiskFree()); err != nil {
			return nil, err
		}
		base := bases.Base{Driver: choice, Template: name, Image: img, Shape: shape}
		guest, err := buildguest.Start(ctx, m.machines, m.bases, base, supervisor.Config{Containment: containment, Home: m.home, Cache: m.cache})
		if err != nil {
			return nil, err
		}
		return guest, nil
	}
}
