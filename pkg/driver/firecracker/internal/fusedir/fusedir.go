// Package fusedir serves one directory over FUSE, whose few files have fixed
// sizes and are neither made nor removed through it.
package fusedir

import (
	"errors"
	"log"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A File is what is behind a name. Reads and writes lie within its size, and are whole or fail.
type File interface {
	Size() int64
	Read(b []byte, offset int64) error
	Write(b []byte, offset int64) error
	Sync() error
}

// A node is a file, or else a symbolic link.
type node struct {
	file   File
	follow func() (string, error)
}

// A Dir is a directory that is being served.
type Dir struct {
	fuse.RawFileSystem
	log     *log.Logger
	pairing pairing

	// mu is held for reading by each request, so that none outlasts the removal of its file.
	mu     sync.RWMutex
	names  map[string]uint64
	nodes  map[uint64]node
	lastID uint64
}

// Add serves a file until remove is called.
func (d *Dir) Add(name string, f File) (remove func()) { return d.add(name, node{file: f}) }

// AddLink serves a symbolic link. Whoever follows it waits for follow to give its text.
func (d *Dir) AddLink(name string, follow func() (string, error)) (remove func()) {
	return d.add(name, node{follow: follow})
}

func (d *Dir) add(name string, n node) (remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastID++
	id := d.lastID
	d.names[name], d.nodes[id] = id, n
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.names, name)
		delete(d.nodes, id)
	}
}

// with passes on the cause of a failure if that is a lack of room, and logs any other.
func (d *Dir) with(id uint64, do func(node) error) fuse.Status {
	d.mu.RLock()
	defer d.mu.RUnlock()
	n, ok := d.nodes[id]
	if !ok {
		return fuse.ENOENT
	}
	err := do(n)
	if err == nil {
		return fuse.OK
	}
	if errno, _ := errors.AsType[syscall.Errno](err); errno == unix.ENOSPC || errno == unix.EDQUOT || errno == unix.EFBIG {
		return fuse.Status(errno)
	}
	d.log.Print(err)
	return fuse.EIO
}

func (d *Dir) describe(id uint64, out *fuse.Attr) fuse.Status {
	*out = fuse.Attr{Ino: id, Mode: fuse.S_IFDIR | 0o500, Nlink: 1}
	if id == fuse.FUSE_ROOT_ID {
		return fuse.OK
	}
	return d.with(id, func(n node) error {
		if out.Mode = fuse.S_IFLNK | 0o777; n.file != nil {
			out.Mode, out.Size = fuse.S_IFREG|0o600, uint64(n.file.Size())
		}
		return nil
	})
}

// Lookup lets the kernel remember nothing, since a name may come to mean another file.
func (d *Dir) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	d.mu.RLock()
	out.NodeId = d.names[name]
	d.mu.RUnlock()
	return d.describe(out.NodeId, &out.Attr)
}

func (d *Dir) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.AttrValid = 1 << 20
	return d.describe(in.NodeId, &out.Attr)
}

// SetAttr changes nothing. Firecracker sets the length that its file of memory has already.
func (d *Dir) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	status := d.describe(in.NodeId, &out.Attr)
	if size, set := in.GetSize(); status.Ok() && set && size != out.Size {
		return fuse.EPERM
	}
	return status
}

func (d *Dir) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	var text string
	status := d.with(in.NodeId, func(n node) (err error) {
		text, err = n.follow()
		return err
	})
	return []byte(text), status
}

// Open keeps the file out of the kernel's cache. What is behind it is there already, where
// forks share it, and a write is in the hands of its File by the time that it returns.
func (*Dir) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH
	return fuse.OK
}

func (d *Dir) Read(_ <-chan struct{}, in *fuse.ReadIn, b []byte) (fuse.ReadResult, fuse.Status) {
	status := d.with(in.NodeId, func(n node) error {
		size := uint64(n.file.Size())
		b = b[:min(uint64(in.Size), size-min(in.Offset, size))]
		return n.file.Read(b, int64(in.Offset))
	})
	return fuse.ReadResultData(b), status
}

func (d *Dir) Write(_ <-chan struct{}, in *fuse.WriteIn, b []byte) (uint32, fuse.Status) {
	return uint32(len(b)), d.with(in.NodeId, func(n node) error {
		if size := uint64(n.file.Size()); in.Offset > size || uint64(len(b)) > size-in.Offset {
			return unix.EFBIG
		}
		return n.file.Write(b, int64(in.Offset))
	})
}

func (d *Dir) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return d.with(in.NodeId, func(n node) error { return n.file.Sync() })
}
