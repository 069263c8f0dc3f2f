package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/store"
)

const (
	imagePrefix = "gvisor-image-"
	unfinished  = "gvisor-unfinished"

	// keptInCache bundles and as many images stay in the cache, the newest ones.
	keptInCache = 8
)

// A buildCache holds directories that are built once and then only linked from.
// Nothing depends on it afterwards. Each is built in the cache, and linked or
// copied to the state directory, where it is sure that links can be made.
type buildCache struct{ local, shared string }

// use runs take on the named directory, which it first builds if need be.
// Taking is a matter of a few links.
func (c buildCache) use(ctx context.Context, name string, build, take func(dir string) error) error {
	held, err := lockDir(ctx, c.local)
	if err != nil {
		return err
	}
	defer held.Close()
	dir := filepath.Join(c.local, name)
	if err := publishOnce(ctx, dir, func(next string) error { return c.fromCache(ctx, name, next, build) }); err != nil {
		return err
	}
	return errors.Join(take(dir), markUsed(dir), keepNewest(c.local, bundlePrefix, 1))
}

func (c buildCache) fromCache(ctx context.Context, name, to string, build func(dir string) error) error {
	held, err := lockDir(ctx, c.shared)
	if err != nil {
		return err
	}
	defer held.Close()
	dir := filepath.Join(c.shared, name)
	if err := publishOnce(ctx, dir, build); err != nil {
		return err
	}
	return errors.Join(durable.ShareDir(dir, to), markUsed(dir),
		keepNewest(c.shared, bundlePrefix, keptInCache), keepNewest(c.shared, imagePrefix, keptInCache))
}

func lockDir(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return lock.Wait(ctx, filepath.Join(dir, "gvisor.lock"))
}

func markUsed(dir string) error { return os.Chtimes(dir, time.Time{}, time.Now()) }

// publishOnce needs the lock of the directory above dir.
func publishOnce(ctx context.Context, dir string, build func(dir string) error) error {
	if whole(ctx, dir) || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	next := filepath.Join(filepath.Dir(dir), unfinished)
	if err := errors.Join(os.RemoveAll(next), os.RemoveAll(dir)); err != nil {
		return err
	}
	defer os.RemoveAll(next)
	if err := build(next); err != nil {
		return err
	}
	return durable.Rename(next, dir)
}

// whole notices a removal that was cut short, and cleaners that eat single files of a cache.
func whole(ctx context.Context, dir string) bool {
	if !strings.HasPrefix(filepath.Base(dir), bundlePrefix) {
		return store.Built(dir)
	}
	return checkBundle(ctx, dir) == nil
}

func keepNewest(dir, prefix string, keep int) error {
	entries, err := os.ReadDir(dir)
	var found []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasPrefix(e.Name(), prefix) {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range found[min(len(found), keep):] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, info.Name())))
	}
	return err
}

func (g *gvisor) Prune(ctx context.Context) error {
	return errors.Join(empty(ctx, g.builds.local), empty(ctx, g.builds.shared))
}

func empty(ctx context.Context, dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	held, err := lockDir(ctx, dir)
	if err != nil {
		return err
	}
	defer held.Close()
	return errors.Join(keepNewest(dir, bundlePrefix, 0), keepNewest(dir, imagePrefix, 0), os.RemoveAll(filepath.Join(dir, unfinished)))
}

func (g *gvisor) NewDisk(ctx context.Context, dir string, img *image.Image, _ driver.Shape) error {
	build := func(dir string) error {
		progress.Step(ctx, "Unpacking the template")
		archive, err := os.Open(img.Tar)
		if err != nil {
			return err
		}
		defer archive.Close()
		if err := store.Build(ctx, dir, archive); err != nil {
			return fmt.Errorf("unpack %s: %w", img.Tar, err)
		}
		return nil
	}
	name := fmt.Sprintf("%s%d-%s", imagePrefix, store.Format, img.ID)
	return g.builds.use(ctx, name, build, func(src string) error { return store.Clone(src, dir) })
}

func (*gvisor) CloneDisk(_ context.Context, src, dst string) error { return store.Clone(src, dst) }
