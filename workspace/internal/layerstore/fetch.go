package layerstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
)

// A Fetch fills a machine directory from a store. Its files may be links to those of other
// machines, so the directory is a capture: it can be cloned, and no guest may run on it.
type Fetch struct {
	Host     *Host
	Store    Store
	Manifest *Manifest
	// Step names the work for the user.
	Step string
	// Admit claims room for the files that the host lacks, or refuses.
	Admit func(bytes int64) (release func(), _ error)
}

// Into makes dst, and syncs it. After a failure, the next fetch of the same files goes on where this one ended.
func (f Fetch) Into(ctx context.Context, dst layout.Machine) error {
	dirs := map[string]bool{string(dst): true}
	lookalikes, fetching := f.Host.lookalikes(f.Manifest.Files), newMeter(f.Step, f.Manifest.DataBytes())
	lacking := map[string][]File{} // by their names in the directory of partial files
	var need int64
	for _, file := range f.Manifest.Files {
		path := filepath.Join(string(dst), file.Path)
		for dir := filepath.Dir(path); !dirs[dir]; dir = filepath.Dir(dir) {
			dirs[dir] = true
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		switch name := file.identity(); {
		case file.Length <= maxInline:
			if err := cmp.Or(os.WriteFile(path, file.Data, file.mode()), durable.Sync(path)); err != nil {
				return err
			}
			fetching.add(ctx, file.Length)
		case f.Host.share(ctx, file, lookalikes[file.Length], path):
			fetching.add(ctx, file.dataBytes())
		default:
			lacking[name] = append(lacking[name], file)
			need += max(file.dataBytes()-host.Allocated(filepath.Join(f.Host.Home.Partial(), name)), 0)
		}
	}
	release, err := f.Admit(need)
	if err != nil {
		return err
	}
	defer release()
	// Fetches take the files that they have in common in the same order.
	names := slices.Sorted(maps.Keys(lacking))
	for _, name := range names {
		done, err := f.Host.awaitArrival(ctx, name)
		if err != nil {
			return err
		}
		defer done()
		partial, file := filepath.Join(f.Host.Home.Partial(), name), lacking[name][0]
		if err := f.download(ctx, file, partial, f.Host.donorsAmong(lookalikes[file.Length]), fetching); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := f.place(filepath.Join(f.Host.Home.Partial(), name), lacking[name], dst); err != nil {
			return err
		}
	}
	return cmp.Or(durable.Sync(slices.Collect(maps.Keys(dirs))...), fault.At("store-fetched"))
}

func (f File) mode() os.FileMode {
	if f.Executable {
		return 0o755 // a sandbox runs its program as another user
	}
	return 0o600
}

// identity is equal for large files that one inode can stand for.
func (f File) identity() string {
	return digestOf(fmt.Appendf(nil, "%d %t %v", f.Length, f.Executable, f.Layers))
}

// download completes a partial file. It keeps the layers that are whole, and so needs no record of its progress.
func (f Fetch) download(ctx context.Context, file File, path string, near donors, fetching *meter) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	_, fresh := os.Stat(path)
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, file.mode())
	if err != nil {
		return err
	}
	defer out.Close()
	if err := errors.Join(out.Chmod(file.mode()), out.Truncate(file.Length)); err != nil {
		return err
	}
	err = each(ctx, file.Layers, func(ctx context.Context, l Layer, buffer []byte) (err error) {
		defer fetching.add(ctx, l.Bytes)
		if fresh == nil && l.readFrom(out, buffer) != nil {
			return nil
		}
		data := near.find(l, buffer)
		if data == nil {
			if data, _, err = f.Store.readLayer(ctx, l, buffer); data == nil {
				return cmp.Or(err, f.Store.lostLayer(l))
			}
		}
		if free, err := host.FreeDisk(filepath.Dir(path)); err == nil && free < machine.ImportReserve {
			return problem.New(problem.NoRoom, "it does not fit: the host's disk has %s left", units.FormatSize(free)).Next("free some space; `sbx df` shows what sbx holds")
		}
		return cmp.Or(data.writeTo(out, l.Window, file.Length), fault.At("store-layer-fetched"))
	})
	// Half a file must not keep a full disk full.
	if problem.Is(err, problem.NoRoom) || errors.Is(err, syscall.ENOSPC) {
		os.Remove(path)
	}
	if err != nil {
		return err
	}
	// A power cut can leave anything in the holes of an earlier attempt.
	if fresh == nil && !matches(ctx, path, file) && ctx.Err() == nil {
		if err := os.Remove(path); err != nil {
			return err
		}
		return f.download(ctx, file, path, near, fetching)
	}
	return cmp.Or(context.Cause(ctx), out.Sync())
}

// place moves a whole file away, so that a partial file is never one that a machine has.
func (f Fetch) place(partial string, same []File, dst layout.Machine) error {
	first := filepath.Join(string(dst), same[0].Path)
	if err := os.Rename(partial, first); err != nil {
		return err
	}
	for _, other := range same[1:] {
		if err := durable.Share(first, filepath.Join(string(dst), other.Path)); err != nil {
			return err
		}
	}
	info, err := os.Stat(first)
	if err == nil {
		f.Host.remember(identify(info), same[0].Layers)
	}
	return err
}

// tryArrival gives nil for a partial file that another fetch has.
func (h *Host) tryArrival(name string) (release func()) {
	mine := make(chan struct{})
	if _, taken := h.arriving.LoadOrStore(name, mine); taken {
		return nil
	}
	return func() {
		h.arriving.Delete(name)
		close(mine)
	}
}

func (h *Host) awaitArrival(ctx context.Context, name string) (release func(), _ error) {
	for {
		if release := h.tryArrival(name); release != nil {
			return release, nil
		}
		if other, taken := h.arriving.Load(name); taken {
			select {
			case <-other.(chan struct{}):
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
	}
}
