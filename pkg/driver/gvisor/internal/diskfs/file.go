package diskfs

import (
	"io"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"sbx/pkg/driver/internal/store"
)

const knownRWFlags = linux.RWF_HIPRI | linux.RWF_DSYNC | linux.RWF_SYNC

// A file is an open regular file. The host's page cache is its only cache.
type file struct {
	description

	mu  sync.Mutex
	off int64
}

func (f *file) Release(context.Context) {
	if f.vfsfd.IsWritable() {
		f.inode().writers.Add(-1)
	}
}

func (f *file) Read(ctx context.Context, dst usermem.IOSequence, opts vfs.ReadOptions) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.PRead(ctx, dst, f.off, opts)
	f.off += n
	return n, err
}

func (f *file) PRead(ctx context.Context, dst usermem.IOSequence, off int64, opts vfs.ReadOptions) (int64, error) {
	switch {
	case off < 0:
		return 0, linuxerr.EINVAL
	case opts.Flags&^knownRWFlags != 0:
		return 0, linuxerr.EOPNOTSUPP
	case dst.NumBytes() == 0:
		return 0, nil
	}
	i := f.inode()
	a, err := i.attr()
	if err != nil {
		return 0, err
	}
	if off >= a.Size {
		return 0, io.EOF
	}
	// The kernel faults in all the buffer that it is given, however short the file.
	return shortIfDamaged(dst.TakeFirst64(a.Size-off).CopyOutFrom(ctx, &cursor{inode: i, off: off}))
}

func (f *file) Write(ctx context.Context, src usermem.IOSequence, opts vfs.WriteOptions) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, start, err := f.write(ctx, src, f.off, opts)
	if n > 0 {
		f.off = start + n
	}
	return n, err
}

func (f *file) PWrite(ctx context.Context, src usermem.IOSequence, off int64, opts vfs.WriteOptions) (int64, error) {
	n, _, err := f.write(ctx, src, off, opts)
	return n, err
}

func (f *file) write(ctx context.Context, src usermem.IOSequence, off int64, opts vfs.WriteOptions) (n, start int64, err error) {
	switch {
	case off < 0:
		return 0, 0, linuxerr.EINVAL
	case opts.Flags&^knownRWFlags != 0:
		return 0, 0, linuxerr.EOPNOTSUPP
	case src.NumBytes() == 0:
		return 0, 0, nil
	}
	flags := f.vfsfd.StatusFlags()
	n, start, err = f.inode().write(ctx, src, off, flags&linux.O_APPEND != 0)
	if n > 0 && (flags&linux.O_DSYNC != 0 || opts.Flags&(linux.RWF_DSYNC|linux.RWF_SYNC) != 0) {
		if err := f.Sync(ctx, vfs.SyncOptions{}); err != nil {
			return 0, 0, err
		}
	}
	return n, start, err
}

func (i *inode) write(ctx context.Context, src usermem.IOSequence, off int64, appending bool) (n, start int64, err error) {
	i.writeMu.Lock()
	defer i.writeMu.Unlock()
	a, err := i.attr()
	if err != nil {
		return 0, 0, err
	}
	if appending {
		off = a.Size
	}
	if off >= store.MaxFileSize {
		return 0, 0, linuxerr.EFBIG
	}
	length, err := vfs.CheckLimit(ctx, off, min(src.NumBytes(), store.MaxFileSize-off))
	if err != nil {
		return 0, 0, err
	}
	if err := i.dropCapabilities(); err != nil {
		return 0, 0, err
	}
	defer i.remapAfter(min(off, a.Size), off+length)()
	n, err = shortIfDamaged(src.TakeFirst64(length).CopyInTo(ctx, &cursor{i, off, i.modifiedBy(auth.CredentialsFromContext(ctx))}))
	return n, off, err
}

// truncate needs writeMu.
func (i *inode) truncate(before, size int64, edit func(*store.Attr)) error {
	i.dataMu.Lock()
	err := i.fs.store.Truncate(i.ino, size, edit)
	i.dataMu.Unlock()
	last := min(before, size)
	i.invalidate(last, last+1, false)
	if size < before {
		// Even a failure may have freed blocks.
		i.invalidate(roundUp(size), before, err == nil)
	}
	return i.guestError(err)
}

func (f *file) Seek(_ context.Context, off int64, whence int32) (_ int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := f.inode()
	switch whence {
	case linux.SEEK_SET:
	case linux.SEEK_CUR:
		off += f.off
	case linux.SEEK_END:
		var a attr
		a, err = i.attr()
		off += a.Size
	case linux.SEEK_DATA, linux.SEEK_HOLE:
		if off < 0 {
			return 0, linuxerr.ENXIO
		}
		off, err = i.fs.store.Seek(i.ino, off, whence == linux.SEEK_DATA)
		err = guestError(err)
	default:
		err = linuxerr.EINVAL
	}
	if err == nil && (off < 0 || off > store.MaxFileSize) {
		err = linuxerr.EINVAL
	}
	if err != nil {
		return 0, err
	}
	f.off = off
	return off, nil
}

// A cursor moves bytes between a file and the guest's memory.
type cursor struct {
	inode *inode
	off   int64
	edit  func(*store.Attr)
}

func (c *cursor) ReadToBlocks(dsts safemem.BlockSeq) (uint64, error) {
	c.inode.dataMu.RLock()
	defer c.inode.dataMu.RUnlock()
	return safemem.FromIOReader{Reader: c}.ReadToBlocks(dsts)
}

func (c *cursor) Read(b []byte) (int, error) {
	n, err := c.inode.fs.store.ReadAt(c.inode.ino, b, c.off)
	if c.off += int64(n); n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, c.inode.guestError(err)
}

func (c *cursor) WriteFromBlocks(srcs safemem.BlockSeq) (uint64, error) {
	c.inode.dataMu.Lock()
	defer c.inode.dataMu.Unlock()
	return safemem.FromIOWriter{Writer: c}.WriteFromBlocks(srcs)
}

func (c *cursor) Write(b []byte) (int, error) {
	n, err := c.inode.fs.store.WriteAt(c.inode.ino, b, c.off, c.edit)
	c.off += int64(n)
	return n, c.inode.guestError(err)
}
