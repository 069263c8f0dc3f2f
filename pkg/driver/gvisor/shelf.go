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

	// keptInCache kits and as many images stay in the cache, the newest ones.
	keptInCache = 8
)

// A shelf holds directories that are built once and then only linked from.
// Nothing depends on it afterwards. Each is built in the cache, and linked or
// copied to the state directory, where it is sure that links can be made.
type shelf struct{ local, cache string }

// use runs take on the named directory, which it first builds if need be.
func (s shelf) use(ctx context.Context, name string, build, take func(dir string) error) error {
	dir := filepath.Join(s.local, name)
	if err := os.MkdirAll(s.local, 0o700); err != nil {
		return err
	}
	// The lock keeps Prune away. Taking is a matter of a few links.
	held, err := lock.Wait(ctx, s.local+".lock")
	if err != nil {
		return err
	}
	defer held.Close()
	if err := publishOnce(dir, func(next string) error { return s.fromCache(ctx, name, next, build) }); err != nil {
		return err
	}
	return take(dir)
}

func (s shelf) fromCache(ctx context.Context, name, to string, build func(dir string) error) error {
	if err := os.MkdirAll(s.cache, 0o700); err != nil {
		return err
	}
	held, err := lock.Wait(ctx, filepath.Join(s.cache, "gvisor.lock"))
	if err != nil {
		return err
	}
	defer held.Close()
	dir := filepath.Join(s.cache, name)
	if err := publishOnce(dir, build); err != nil {
		return err
	}
	now := time.Now()
	if err := os.Chtimes(dir, now, now); err != nil {
		return err
	}
	s.dropOldest(kitPrefix)
	s.dropOldest(imagePrefix)
	return durable.ShareDir(dir, to)
}

// publishOnce needs the lock of the directory above dir.
func publishOnce(dir string, build func(dir string) error) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	next := unfinished(dir)
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	defer os.RemoveAll(next)
	if err := build(next); err != nil {
		return err
	}
	return durable.Rename(next, dir)
}

func unfinished(dir string) string { return filepath.Join(filepath.Dir(dir), "gvisor-unfinished") }

// discard makes sure that a kill leaves no half of dir under its name.
func discard(dir string) error {
	doomed := unfinished(dir)
	return errors.Join(os.RemoveAll(doomed), os.Rename(dir, doomed), os.RemoveAll(doomed))
}

func (s shelf) dropOldest(prefix string) {
	entries, _ := os.ReadDir(s.cache) // What stays only takes room.
	var dirs []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasPrefix(e.Name(), prefix) {
			dirs = append(dirs, info)
		}
	}
	slices.SortFunc(dirs, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range dirs[min(len(dirs), keptInCache):] {
		_ = discard(filepath.Join(s.cache, info.Name()))
	}
}

// Prune empties the state directory's shelf.
func (g *gvisor) Prune(ctx context.Context) error {
	if _, err := os.Stat(g.shelf.local); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	held, err := lock.Wait(ctx, g.shelf.local+".lock")
	if err != nil {
		return err
	}
	defer held.Close()
	entries, err := os.ReadDir(g.shelf.local)
	err = errors.Join(err, os.RemoveAll(unfinished(filepath.Join(g.shelf.local, "any"))))
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), kitPrefix) || strings.HasPrefix(e.Name(), imagePrefix) {
			err = errors.Join(err, discard(filepath.Join(g.shelf.local, e.Name())))
		}
	}
	return err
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
