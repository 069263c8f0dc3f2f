package workspace

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/buildguest"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/warm"
)

// images gets and builds templates and images.
type images struct{ *stateDir }

// requestedImage gives the image that a request names, and what to call it in the workspace's record.
func (i *images) requestedImage(ctx context.Context, req api.CreateRequest) (name string, img *image.Image, err error) {
	name = cmp.Or(req.Image, req.Template, templates.Default)
	switch {
	case req.Image == "":
		img, err = i.template(ctx, name)
	case req.Template != "":
		err = problem.New(problem.Invalid, "--image and --template cannot be used together: both name the root file system").Next("leave one out")
	case filepath.IsAbs(name):
		img, err = i.builder(api.CreateRequest{}, nil).Load(ctx, name)
	default:
		img, err = i.pullImage(ctx, name)
	}
	return name, img, err
}

// pullImage gives an image from a registry, and never one from the host's
// files, so ref may come from an untrusted repository.
func (i *images) pullImage(ctx context.Context, ref string) (*image.Image, error) {
	return i.builder(api.CreateRequest{}, nil).Pull(ctx, ref)
}

// buildImage runs a Dockerfile, which may be untrusted, on behalf of w: with its egress policy, and none of its secrets.
func (i *images) buildImage(ctx context.Context, b templates.DevContainerBuild, driverName string, w *workspace) (*image.Image, error) {
	builder := i.builder(api.CreateRequest{Driver: driverName}, w)
	// The built-in templates are everyone's, so no workspace's rules apply to their builds.
	builder.Template = i.template
	return builder.Build(ctx, templates.Dockerfile{
		Context: b.Context, Text: b.Text, Name: b.Name, Target: b.Target, Args: b.Args, Images: b.Images, Service: b.Service,
	})
}

// template gives a template, building it first if it is built in.
func (i *images) template(ctx context.Context, name string) (*image.Image, error) {
	return i.builder(api.CreateRequest{}, nil).Get(ctx, name)
}

// builder runs steps on the driver and the size of machine that req names, on behalf of w unless that is nil.
func (i *images) builder(req api.CreateRequest, w *workspace) templates.Builder {
	builder := templates.Builder{Cache: i.cache, StartWithoutKernel: i.starter(api.CreateRequest{Driver: "gvisor"}, supervisorapi.Containment{})}
	var containment supervisorapi.Containment
	if w != nil {
		containment = i.containmentOf(w)
		// What a step fetched with a secret would reach the next build, which may not have it.
		containment.Secrets = nil
		builder.Network = fmt.Sprintf("%#v", containment.Egress)
	}
	builder.Start = i.starter(req, containment)
	return builder
}

func (i *images) starter(req api.CreateRequest, containment supervisorapi.Containment) func(context.Context, string, *image.Image) (templates.Guest, error) {
	return func(ctx context.Context, name string, img *image.Image) (templates.Guest, error) {
		shape, err := shapeOf(req)
		if err != nil {
			return nil, err
		}
		choice, err := i.drivers.ChooseWithin(ctx, req.Driver, req.Isolation)
		if err := cmp.Or(err, i.checkDiskFree(ctx)); err != nil {
			return nil, err
		}
		shape, release, err := i.claimBuildGuest(ctx, shape)
		if err != nil {
			return nil, err
		}
		base := warm.Base{Driver: choice, Template: name, Image: img, Shape: shape}
		config := supervisorapi.Config{Containment: containment, Home: i.home, Cache: i.cache, Meter: new(sponsorOf(ctx).subject)}
		guest, err := buildguest.Start(ctx, i.machines, i.supervisors, i.warm, base, config)
		if err != nil {
			release()
			return nil, err
		}
		return claimedGuest{guest, release}, nil
	}
}
