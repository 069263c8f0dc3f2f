package gvisor

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"sbx/internal/durable"
	"sbx/internal/image"
	"sbx/internal/lock"
	"sbx/internal/payload"
	"sbx/internal/progress"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/store"
)

const (
	// A kit is what a guest's memory depends on besides its disk: a copy of the
	// program that is its kernel, and a small disk with its agent.
	kitPrefix   = "gvisor-kit-"
	kitProgram  = "sbx"
	kitAgent    = "agent"
	imagePrefix = "gvisor-image-"
	unfinished  = "gvisor-unfinished"

	// keptInCache kits and as many images stay in the cache, the newest ones.
	keptInCache = 8
)

// A shelf holds directories that are built once and then only linked from.
// Nothing depends on it afterwards. Each is built in the cache, and linked or
// copied to the state directory, where it is sure that links can be made.
type shelf struct{ local, cache string }

// use runs take on the named directory, which it first builds if need be.
// Taking is a matter of a few links.
func (s shelf) use(ctx context.Context, name string, build, take func(dir string) error) error {
	held, err := lockDir(ctx, s.local)
	if err != nil {
		return err
	}
	defer held.Close()
	dir := filepath.Join(s.local, name)
	if err := publishOnce(dir, func(next string) error { return s.fromCache(ctx, name, next, build) }); err != nil {
		return err
	}
	return errors.Join(take(dir), markUsed(dir), keepNewest(s.local, kitPrefix, 1))
}

func (s shelf) fromCache(ctx context.Context, name, to string, build func(dir string) error) error {
	held, err := lockDir(ctx, s.cache)
	if err != nil {
		return err
	}
	defer held.Close()
	dir := filepath.Join(s.cache, name)
	if err := publishOnce(dir, build); err != nil {
		return err
	}
	return errors.Join(durable.ShareDir(dir, to), markUsed(dir),
		keepNewest(s.cache, kitPrefix, keptInCache), keepNewest(s.cache, imagePrefix, keptInCache))
}

func lockDir(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return lock.Wait(ctx, filepath.Join(dir, "gvisor.lock"))
}

func markUsed(dir string) error { return os.Chtimes(dir, time.Time{}, time.Now()) }

// publishOnce needs the lock of the directory above dir.
func publishOnce(dir string, build func(dir string) error) error {
	if whole(dir) {
		return nil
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
func whole(dir string) bool {
	if !strings.HasPrefix(filepath.Base(dir), kitPrefix) {
		return store.Built(dir)
	}
	_, err := os.Stat(filepath.Join(dir, kitProgram))
	return err == nil && store.Built(filepath.Join(dir, kitAgent))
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
	return errors.Join(empty(ctx, g.shelf.local), empty(ctx, g.shelf.cache))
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
	return errors.Join(keepNewest(dir, kitPrefix, 0), keepNewest(dir, imagePrefix, 0), os.RemoveAll(filepath.Join(dir, unfinished)))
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
	return g.shelf.use(ctx, name, build, func(src string) error { return store.Clone(src, dir) })
}

func (*gvisor) CloneDisk(_ context.Context, src, dst string) error { return store.Clone(src, dst) }

// linkKit makes dst the kit of the running program.
func (s shelf) linkKit(ctx context.Context, dst string) error {
	id, err := payload.ID()
	if err != nil {
		return err
	}
	return s.use(ctx, kitPrefix+id, func(dir string) error { return buildKit(ctx, dir) }, func(src string) error { return linkDir(src, dst) })
}

// buildKit copies the program. A link to the installed file would change with
// an upgrade that overwrites it.
func buildKit(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	files, disk := filepath.Join(dir, "files"), filepath.Join(dir, kitAgent)
	if err := payload.WriteDir(files); err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(files)), archive.Close()))
	}()
	if err := store.Build(ctx, disk, r); err != nil {
		return err
	}
	program := filepath.Join(dir, kitProgram)
	if err := errors.Join(os.Rename(filepath.Join(files, kitProgram), program), os.RemoveAll(files)); err != nil {
		return err
	}
	return durable.Sync(program, dir)
}

// linkDir is [durable.ShareDir] for a directory that need not outlive the host.
func linkDir(src, dst string) error {
	entries, err := os.ReadDir(src)
	if err == nil {
		err = os.Mkdir(dst, 0o700)
	}
	for i := 0; err == nil && i < len(entries); i++ {
		share := durable.Share
		if entries[i].IsDir() {
			share = linkDir
		}
		err = share(filepath.Join(src, entries[i].Name()), filepath.Join(dst, entries[i].Name()))
	}
	return err
}
