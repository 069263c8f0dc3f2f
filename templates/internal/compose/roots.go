package compose

import (
	"context"
	"fmt"

	"sbx/internal/base/image"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// Roots are the services' images, and where each goes in the workspace's.
type Roots []root

type root struct {
	// dir is empty for the service that is the workspace.
	dir   string
	image *image.Image
	seeds []seed
}

type seed struct{ volume, target string }

// AddTo gives base with the roots and the volumes in it. Being part of an image, they are stored once for all
// workspaces, take nothing of their disks, and need no file system that a driver might lack.
func (roots Roots) AddTo(ctx context.Context, s store.Store, base stored.Image) (stored.Image, error) {
	inputs := []string{"services", base.ID, fmt.Sprintf("%q", base.Config)}
	for _, r := range roots {
		inputs = append(inputs, r.dir, r.image.ID, fmt.Sprintf("%q", r.seeds))
	}
	return stored.Ensure(ctx, s, store.Digest(inputs...), "the services' images", base.Meta, func(ctx context.Context, _ *store.Job, tree *rootfs.Tree) error {
		if err := tree.Apply(ctx, base.Tar); err != nil {
			return err
		}
		for _, r := range roots {
			if err := r.addTo(ctx, tree); err != nil {
				return fmt.Errorf("put the services' images into the workspace's: %w", err)
			}
		}
		return nil
	})
}

func (r root) addTo(ctx context.Context, tree *rootfs.Tree) error {
	own := tree
	if r.dir != "" {
		own = rootfs.New()
		defer own.Close()
		if err := own.Apply(ctx, r.image.Tar); err != nil {
			return err
		}
		if err := own.MakeBootable("/"); err != nil {
			return err
		}
	}
	// As in Docker, a volume gets the files and the owner of the first directory that it is mounted over while it is empty.
	for _, s := range r.seeds {
		_, covered, _ := own.Resolve(s.target, true) // the mount tells of a target that leads nowhere
		volume, err := tree.MkdirAll(s.volume)
		if err != nil {
			return err
		}
		if covered != nil && covered.IsDir() && len(volume.Names()) == 0 && !covered.Holds(volume) {
			volume.TakeOver(covered)
		}
	}
	if own == tree {
		return nil
	}
	return tree.Graft(r.dir, own)
}
