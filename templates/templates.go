// Package templates turns the name of a template into an image that a driver
// can run, building it in the cache on first use.
package templates

import (
	"context"
	"errors"
	"os"

	"sbx/internal/base/image"
	"sbx/internal/state/layout"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/ext4"
	"sbx/templates/internal/kernel"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// Default is the template of a workspace that names none.
const Default = "base"

// Get gives a template that needs no guest to build it: one that is in the
// cache, or the default one on a host with mmdebstrap. See [Builder.Get].
func Get(ctx context.Context, cache layout.Cache, name string) (*image.Image, error) {
	return Builder{Cache: cache}.Get(ctx, name)
}

// Get gives the named template, and builds a built-in one if the cache lacks
// it. Builds report through package progress. Once the template is built, Get
// reads a few small records and starts no process.
func (b Builder) Get(ctx context.Context, name string) (*image.Image, error) {
	img, err := b.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return b.newImage(img), nil
}

func (b Builder) get(ctx context.Context, name string) (stored.Image, error) {
	if name == Default {
		return b.base(ctx)
	}
	if _, img, ok := (catalog{b.store()}).find(kindBuilt, name); ok {
		return img, nil
	}
	if isBuiltIn(name) {
		return b.builtIn(ctx, name)
	}
	return stored.Image{}, noTemplate(b.Cache, name)
}

// newImage adds the forms that only microVMs need to a root archive, wherever
// that came from. Neither is made until a driver asks for it.
func (b Builder) newImage(img stored.Image) *image.Image {
	return &image.Image{
		ID:     img.ID,
		Tar:    img.Tar,
		Config: img.Config,
		Labels: img.Labels,
		RootDisk: func(ctx context.Context) (string, error) {
			disk, err := b.store().Ensure(ctx, diskRecipe(img.ID, img.Tar))
			if err != nil {
				return "", err
			}
			return disk.Path(diskFile), nil
		},
		Kernel: func(ctx context.Context) (image.Kernel, error) {
			built, err := b.store().Ensure(ctx, kernel.Recipe(b.kernelFetcher()))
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
			info, err := f.Stat()
			if err != nil {
				return err
			}
			meter := rootfs.Meter{Step: "Making the root disk", Total: info.Size()}
			return ext4.FromTar(meter.Watch(ctx, f), job.Path(diskFile), ext4.RoomFor(info.Size()))
		},
	}
}

// Check reports whether the default template is built. If it is not, the error
// says what keeps the host from building it, and is nil when nothing does.
func Check(cache layout.Cache) (built bool, err error) {
	if _, ok := findBase(store.Store(cache.Templates())); ok {
		return true, nil
	}
	if debian.Check(context.Background()) == nil {
		return false, nil
	}
	return false, debian.CheckImage()
}

// Prune deletes the cached steps, the pulled images, what interrupted builds
// left behind, and the builds that this version of sbx does not use. It keeps
// every template, and leaves a build in progress alone.
func Prune(cache layout.Cache) (freedBytes int64, err error) {
	s := store.Store(cache.Templates())
	keep := []store.Recipe{debian.Recipe(), kernel.Recipe(nil)}
	if root, ok := s.Find(debian.Recipe()); ok {
		keep = append(keep, diskRecipe(root.ID, ""))
	}
	names := catalog{s}
	for _, e := range names.all() {
		if img, ok := stored.Find(s, e.Key); ok && e.Kind != kindImage {
			keep = append(keep, recipesOf(img)...)
		} else {
			err = errors.Join(err, names.remove(e))
		}
	}
	freedBytes, pruneErr := s.Prune(keep...)
	return freedBytes, errors.Join(err, pruneErr)
}

// recipesOf names all that the store may hold of an image.
func recipesOf(img stored.Image) []store.Recipe {
	return []store.Recipe{stored.Recipe(img.Key), diskRecipe(img.ID, "")}
}
