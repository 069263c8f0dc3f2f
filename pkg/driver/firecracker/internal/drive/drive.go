// Package drive keeps the image of a guest's writable disk or volume, in one of two forms.
//
// A raw image is a sparse file, which a capture copies. A layered one is the only file
// of a [store], whose captures share what has not changed, and which Firecracker
// can reach only through FUSE. While the raw file is there, a store beside it is a leftover.
package drive

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/internal/store"
)

const storeDir = "store"

// An Image is where a drive is kept.
type Image struct {
	Dir string
	// Raw is the name in Dir of the raw form.
	Raw string
}

// RawPath is where the raw form is, or would be.
func (i Image) RawPath() string { return filepath.Join(i.Dir, i.Raw) }
func (i Image) store() string   { return filepath.Join(i.Dir, storeDir) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// IsRaw and IsLayered are both false for an image that is not there.
func (i Image) IsRaw() bool     { return exists(i.RawPath()) }
func (i Image) IsLayered() bool { return !i.IsRaw() && exists(i.store()) }

// LayeredBytes is the room that its layers take.
func (i Image) LayeredBytes() (bytes int64) {
	layers, _ := os.ReadDir(i.store()) // A raw image has none.
	for _, l := range layers {
		bytes += host.Allocated(filepath.Join(i.store(), l.Name()))
	}
	return bytes
}

// A Drive is the image of a guest that is running, or about to.
type Drive interface {
	fusedir.File
	// Changes is as [driver.DiskSnapshotter] says.
	Changes() (uint64, error)
	// BeginCapture comes before the guest is frozen. dir is where the copy is to be.
	BeginCapture(dir string) (Capture, error)
	// Settle puts the image of a frozen guest on stable storage, in the best state for a long rest.
	Settle() error
	// Discard makes a hole of what a guest that has shut down no longer needs.
	Discard(offset, length int64) error
	// Reclaim gives the host back what only earlier states needed. It may not run during a capture.
	Reclaim(ctx context.Context) error
	Close()
}

// A Capture is a copy in the making.
type Capture interface {
	// Freeze is called while the guest is frozen.
	Freeze() error
	// Finish follows the thaw, whether or not Freeze was called and succeeded.
	// If it did, the copy is then complete and synced.
	Finish() error
}

// Open opens the form that there is.
func (i Image) Open() (Drive, error) {
	if i.IsLayered() {
		_ = os.Remove(i.nextRaw()) // Only a kill leaves one.
		return openLayered(i.store(), store.OpenFiles)
	}
	return openRaw(i)
}

// Clone gives the directory dir a copy, and syncs it. No guest is using the image.
func (i Image) Clone(dir string) error {
	to := Image{dir, i.Raw}
	if i.IsLayered() {
		if err := store.Clone(i.store(), to.store()); err != nil {
			return err
		}
		return durable.Sync(dir)
	}
	if err := durable.Copy(i.RawPath(), to.RawPath()); err != nil {
		return err
	}
	return durable.Sync(to.RawPath(), dir)
}

// Grow lengthens an image that no guest is using with a hole, unless it is that long.
func (i Image) Grow(bytes int64) error {
	if i.IsLayered() {
		return growLayered(i.store(), bytes)
	}
	if info, err := os.Stat(i.RawPath()); err != nil || info.Size() >= bytes {
		return err
	}
	if err := os.Truncate(i.RawPath(), bytes); err != nil {
		return err
	}
	return durable.Sync(i.RawPath())
}
