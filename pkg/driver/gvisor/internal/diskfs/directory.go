package diskfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

// A directory lists its names as they were at the first read since the last
// rewind. In the order of names, a live list would never end for a program
// that makes NAME.bak of each NAME.
type directory struct {
	description

	mu      sync.Mutex
	entries []vfs.Dirent
	off     int64
}

func (f *directory) IterDirents(_ context.Context, cb vfs.IterDirentsCallback) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.entries == nil {
		if err := f.list(); err != nil {
			return err
		}
	}
	for ; f.off < int64(len(f.entries)); f.off++ {
		if err := cb.Handle(f.entries[f.off]); err != nil {
			return err
		}
	}
	return nil
}

func (f *directory) list() error {
	d := dentryOf(f.vfsfd.Dentry())
	if d.deleted.Load() {
		return linuxerr.ENOENT
	}
	fs := d.inode.fs
	names, err := fs.store.List(d.inode.ino)
	if err != nil {
		return d.inode.guestError(err)
	}
	fs.ancestryMu.RLock()
	parent := d
	if d.parent != nil {
		parent = d.parent
	}
	fs.ancestryMu.RUnlock()
	f.entries = make([]vfs.Dirent, 0, len(names)+2)
	add := func(name string, ino uint64, fileType uint32) {
		f.entries = append(f.entries, vfs.Dirent{Name: name, Ino: ino, Type: uint8(fileType >> 12), NextOff: int64(len(f.entries)) + 1})
	}
	add(".", d.inode.ino, linux.S_IFDIR)
	add("..", parent.inode.ino, linux.S_IFDIR)
	for _, e := range names {
		add(e.Name, e.Ino, e.Type)
	}
	return nil
}

func (f *directory) Seek(_ context.Context, off int64, whence int32) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if whence == linux.SEEK_CUR {
		off += f.off
	}
	if off < 0 || whence != linux.SEEK_SET && whence != linux.SEEK_CUR {
		return 0, linuxerr.EINVAL
	}
	if f.off = off; off == 0 {
		f.entries = nil
	}
	return off, nil
}

func (*directory) Read(context.Context, usermem.IOSequence, vfs.ReadOptions) (int64, error) {
	return 0, linuxerr.EISDIR
}

func (*directory) PRead(context.Context, usermem.IOSequence, int64, vfs.ReadOptions) (int64, error) {
	return 0, linuxerr.EISDIR
}
