package diskfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

// Holds says whether a file that is open for writing is on a disk, be it through an overlay.
func Holds(ctx context.Context, fd *vfs.FileDescription) bool {
	if _, ok := fd.Impl().(*file); ok {
		return true
	}
	// An overlay gives a file that it has copied up the device of its upper layer.
	stat, err := fd.Stat(ctx, vfs.StatOptions{Mask: linux.STATX_TYPE | linux.STATX_INO})
	if err != nil || stat.Mode&linux.S_IFMT != linux.S_IFREG || stat.DevMajor != linux.UNNAMED_MAJOR {
		return false
	}
	held := false
	for _, other := range fd.Mount().Filesystem().VirtualFilesystem().GetFilesystems() {
		if fs, ok := other.Impl().(*filesystem); ok && fs.devMinor == stat.DevMinor {
			held = true
		}
		other.DecRef(ctx)
	}
	return held
}

// Allocate takes the modes of fallocate(2) that shift no bytes.
func (f *file) Allocate(ctx context.Context, mode, start, length uint64) error {
	keepSize, kind := mode&linux.FALLOC_FL_KEEP_SIZE != 0, mode&^linux.FALLOC_FL_KEEP_SIZE
	punch := kind == linux.FALLOC_FL_PUNCH_HOLE && keepSize
	switch {
	case kind != 0 && kind != linux.FALLOC_FL_ZERO_RANGE && !punch:
		return linuxerr.EOPNOTSUPP
	case start > store.MaxFileSize || length > store.MaxFileSize-start:
		return linuxerr.EFBIG
	}
	i, off, end := f.inode(), int64(start), int64(start+length)
	i.writeMu.Lock()
	defer i.writeMu.Unlock()
	a, err := i.attr()
	if err != nil {
		return err
	}
	if !keepSize && end > a.Size {
		if allowed, err := vfs.CheckLimit(ctx, 0, end); err != nil || allowed < end {
			return linuxerr.ErrExceedsFileSizeLimit
		}
	}
	if err := i.dropCapabilities(); err != nil {
		return err
	}
	if kind == 0 {
		defer i.remapAfter(min(off, a.Size), end)()
	} else {
		defer i.invalidate(min(off, a.Size), end, false)
	}
	i.dataMu.Lock()
	defer i.dataMu.Unlock()
	modified := i.modifiedBy(auth.CredentialsFromContext(ctx))
	if kind != 0 {
		if err := i.fs.store.Punch(i.ino, off, end, modified); err != nil || punch {
			return guestError(err)
		}
	}
	return guestError(i.fs.store.Allocate(i.ino, off, end, !keepSize, modified))
}
