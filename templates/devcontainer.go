package templates

import (
	"context"
	"io/fs"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/templates/internal/devcontainer"
	"sbx/templates/internal/stored"
)

type (
	// A DevContainer is a devcontainer.json as it was understood.
	DevContainer = devcontainer.Config
	// A DevContainerSource is a repository that may hold one.
	DevContainerSource = devcontainer.Source
	// DevContainerTools are what it needs to become an image.
	DevContainerTools = devcontainer.Tools
	// A DevContainerBuild is a Dockerfile that it needs run.
	DevContainerBuild = devcontainer.Build
	// A DevContainerPlan is how to make a workspace of it.
	DevContainerPlan = devcontainer.Plan
)

// FindDevContainers lists the devcontainer.json files of a repository, the one that is used first.
func FindDevContainers(tree fs.FS) []string { return devcontainer.Source{FS: tree}.Find() }

// ReadDevContainer gives a repository's configuration, or nil if it has none.
func ReadDevContainer(source DevContainerSource) (*DevContainer, error) {
	return devcontainer.Read(source)
}

// OpenDevContainer reads a file of the host, or that of a directory. With trust, env is for ${localEnv:NAME}.
func OpenDevContainer(path string, trust bool, env map[string]string) (*DevContainer, error) {
	source, err := devcontainer.OnHost(path)
	if err != nil {
		return nil, err
	}
	source.Trust, source.Env = trust, env
	config, err := devcontainer.Read(source)
	if config == nil && err == nil {
		err = problem.New(problem.NotFound, "%s has no devcontainer.json", source.Folder).Next("write .devcontainer/devcontainer.json, or name the file")
	}
	return config, err
}

// AddServices gives img with the root of each of the plan's Compose services in it.
func (b Builder) AddServices(ctx context.Context, img *image.Image, plan DevContainerPlan) (*image.Image, error) {
	if len(plan.Services) == 0 {
		return img, nil
	}
	whole, err := devcontainer.RootsOf(plan).AddTo(ctx, b.store(), stored.Of(img))
	if err != nil {
		return nil, err
	}
	return b.newImage(whole), nil
}
