package devcontainer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/hostnet"
	"sbx/templates/internal/compose"
)

// maxTreeBytes bounds what is written on the host of a repository, as a build's context or for initializeCommand.
const maxTreeBytes = 4 * units.GiB

// Tools are what a configuration needs to become an image.
type Tools struct {
	Cache layout.Cache
	// Scratch is a directory that outlives the use of the plan.
	Scratch string
	// Default gives the image of a file that names none, and what that is called.
	Default func(context.Context) (string, *image.Image, error)
	// Pull never reads a file that ref names.
	Pull  func(ctx context.Context, ref string) (*image.Image, error)
	Build func(context.Context, Build) (*image.Image, error)
	// GVisor is set if the workspace will have gVisor's kernel, and not Linux.
	GVisor bool
}

// A Build is a Dockerfile to run.
type Build struct {
	// Context is a directory of the host, or empty for none.
	Context string
	Text    []byte
	// Name is for errors.
	Name   string
	Target string
	Args   map[string]string
	// Images are the names that FROM resolves first.
	Images map[string]*image.Image
	// Service says that the image's own program will be run.
	Service bool
}

// baseImage gives the image before any feature, and what to call it.
func (c *Config) baseImage(ctx context.Context, tools Tools, services *compose.Plan) (name string, img *image.Image, err error) {
	switch main := mainService(services); {
	case main != nil:
		return main.Image, services.Main, nil
	case c.build != nil:
		img, err = c.build.run(ctx, tools)
		return c.build.dockerfile.String(), img, err
	case c.image != "":
		img, err = tools.Pull(ctx, c.image)
		if err != nil {
			err = fmt.Errorf("the image of %s: %w", c.path, err)
		}
		return c.image, img, err
	}
	return tools.Default(hostnet.ForStranger(ctx, false))
}

func (b *build) run(ctx context.Context, tools Tools) (_ *image.Image, err error) {
	text := b.inline
	if text == "" {
		if text, err = readText(b.dockerfile.tree, b.dockerfile.name, b.dockerfile.String()); err != nil {
			return nil, err
		}
	}
	dir := b.context.host
	if dir == "" {
		dir = filepath.Join(tools.Scratch, "context")
		// Another service's may be there.
		if err = os.RemoveAll(dir); err == nil {
			err = b.writeContext(ctx, dir, text)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil, problem.New(problem.NotFound, "there is no build context %s", b.context).Next("check the path, and that it is committed")
		} else if err != nil {
			return nil, fmt.Errorf("the build context %s: %w", b.context, err)
		}
	}
	return tools.Build(ctx, Build{Context: dir, Text: []byte(text), Name: b.dockerfile.String(), Target: b.target, Args: b.args, Images: b.images, Service: b.service})
}

// readLabel adds what the image's devcontainer.metadata says: one entry for each
// feature and file that went into it.
func (s *settings) readLabel(img *image.Image, name string) error {
	const label = "devcontainer.metadata"
	text, set := img.Labels[label]
	if !set || text == "" {
		return nil
	}
	doc, err := parse(fmt.Sprintf("the %s label of %s", label, name), text, &s.config.notes, s.config.expand)
	if err != nil {
		return err
	}
	for _, entry := range doc.root.oneOrMore() {
		owner := name
		if id := entry.get("id").text(); id != "" {
			owner = id
		}
		s.readShared(entry, owner)
		s.readUsers(entry)
		s.readEnvironment(entry)
		warnOfRest(entry, false)
	}
	return doc.err
}

// installFeatures gives base with the features installed, and adds what they and then the file say to s.
func (s *settings) installFeatures(ctx context.Context, tools Tools, base *image.Image, features []*feature) (*image.Image, error) {
	for _, f := range features {
		s.readShared(f.metadata, f.id)
		warnOfRest(f.metadata, false)
		f.warnOfDocker(tools.GVisor)
		if n := f.metadata.get("deprecated"); !n.empty() {
			f.at.warn("is deprecated")
		}
	}
	if s.readFile(); len(features) == 0 || s.config.doc.err != nil {
		return base, s.config.doc.err
	}
	build, err := installation(features, filepath.Join(tools.Scratch, featuresDir), base, s)
	if err != nil {
		return nil, err
	}
	s.config.report(ctx)
	progress.Step(ctx, "Installing the features")
	return tools.Build(ctx, build)
}

func (f *feature) warnOfDocker(gVisor bool) {
	switch id := f.metadata.get("id").text(); {
	case id == "docker-in-docker" && gVisor:
		f.at.warn("may not start under gVisor, which needs legacy iptables and has no limits on a container's memory or CPU; try --template docker or --isolation microvm")
	case id == "docker-outside-of-docker", id == "docker-from-docker":
		f.at.warn("gives only a client: a workspace cannot reach the host's Docker; try --template docker")
	}
}

// featuresDir is the context of the features' build, within the scratch directory.
const featuresDir = "features"
