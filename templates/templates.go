// Package templates turns the name of a template into an image that a driver
// can run, building it in the cache on first use.
package templates

import (
	"context"
	"os"

	"sbx/internal/image"
	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/ext4"
	"sbx/templates/internal/kernel"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// Default is the template of a workspace that names none.
const Default = "base"

// Get gives the named template, and builds it if the cache lacks it. Builds
// report through package progress. Once the template is built, Get reads one
// small record and starts no process.
func Get(ctx context.Context, cache layout.Cache, name string) (*image.Image, error) {
	if name != Default {
		return nil, problem.New(problem.NotFound, "there is no template %q", name).
			Next("use one of: %s", Default)
	}
	s := store.Store(cache.Templates())
	root, err := s.Ensure(ctx, debian.Recipe())
	if err != nil {
		return nil, err
	}
	return newImage(s, stored.Image{ID: root.ID, Tar: root.Path(debian.TarFile), Meta: stored.Meta{Config: debian.Config()}}), nil
}

// newImage adds the forms that only microVMs need to a root archive, wherever
// that came from. Neither is made until a driver asks for it.
func newImage(s store.Store, img stored.Image) *image.Image {
	return &image.Image{
		ID:     img.ID,
		Tar:    img.Tar,
		Config: img.Config,
		Labels: img.Labels,
		RootDisk: func(ctx context.Context) (string, error) {
			disk, err := s.Ensure(ctx, diskRecipe(img.ID, img.Tar))
			if err != nil {
				return "", err
			}
			return disk.Path(diskFile), nil
		},
		Kernel: func(ctx context.Context) (image.Kernel, error) {
			built, err := s.Ensure(ctx, kernel.Recipe())
			if err != nil {
				return image.Kernel{}, err
			}
			return kernel.Describe(built), nil
		},
	}
}

const diskFile = "root.ext4"

func diskRecipe(id, tar string) store.Recipe {
	return store.Recipe{
		Kind:   "disk",
		Inputs: []string{ext4.Revision, id},
		Title:  "the root disk",
		Build: func(ctx context.Context, job *store.Job) error {
			f, err := os.Open(tar)
			if err != nil {
				return err
			}
			defer f.Close()
			archive, err := withProgress(ctx, "Making the root disk", f)
			if err != nil {
				return err
			}
			return ext4.FromTar(archive, job.Path(diskFile))
		},
	}
}

// Check reports whether the default template is built. If it is not, the error
// says what the host lacks to build it, and is nil when nothing is lacking.
func Check(cache layout.Cache) (built bool, err error) {
	if _, ok := store.Store(cache.Templates()).Find(debian.Recipe()); ok {
		return true, nil
	}
	return false, debian.Check(context.Background())
}

// Prune deletes what interrupted builds left behind and the builds that this
// version of sbx does not use. It leaves a build in progress alone.
func Prune(cache layout.Cache) (freedBytes int64, err error) {
	s := store.Store(cache.Templates())
	keep := []store.Recipe{debian.Recipe(), kernel.Recipe()}
	if root, ok := s.Find(debian.Recipe()); ok {
		keep = append(keep, diskRecipe(root.ID, root.Path(debian.TarFile)))
	}
	return s.Prune(keep...)
}
