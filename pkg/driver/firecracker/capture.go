package firecracker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/internal/sys/host"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

// A capture is a memory directory in the making. Firecracker writes the pages that changed:
//
//	where FUSE serves it        into a new layer over the last image, which is shared
//	elsewhere, or with reflinks into a copy of the last image
//
// The first capture of a boot writes into an empty image. Laying a sparse file of changes
// over an image would trust holes to be exact to the page, which on ZFS or NFS they are not.
type capture struct {
	*machine
	dir string
	// file is the new image, or the new layer of diff.
	file *os.File
	diff *memlayer.Diff
	// saved says that Firecracker has written the pages, and so has forgotten which they were.
	saved bool
}

// beginCapture does what it can while the guest runs. finish must follow.
func (m *machine) beginCapture(ctx context.Context, dir string) (_ *capture, err error) {
	c, r := &capture{machine: m, dir: dir}, &m.ram
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(c.path(stateFile), nil, 0o600)); err != nil {
		return nil, err
	}
	if r.hasImage() {
		if err := microvm.CheckImage(ctx, r.link, r.checksum); err != nil {
			return nil, err
		}
	}
	if r.hasImage() && m.served != nil && (!m.reflinks || r.layered > 0) {
		if c.file, _, err = r.stack.Begin(ctx, dir); err != nil {
			return nil, err
		}
		if r.lostTrack = r.stack.Bytes() != r.layered; !r.lostTrack {
			c.diff = &memlayer.Diff{Layer: c.file}
			return c, nil
		}
		if err := errors.Join(c.file.Close(), os.Remove(c.file.Name())); err != nil {
			return nil, err
		}
	}
	if c.file, err = c.newImage(); err != nil {
		return nil, err
	}
	// If Firecracker syncs the file during the freeze, that must not wait for this copy.
	if err := c.file.Sync(); err != nil {
		c.file.Close()
		return nil, err
	}
	return c, nil
}

func (c *capture) path(name string) string { return filepath.Join(c.dir, name) }

// newImage makes a copy of the last one, or else an empty one.
func (c *capture) newImage() (*os.File, error) {
	if c.ram.hasImage() {
		if err := errors.Join(durable.Copy(c.ram.link, c.path(ramFile)), os.Chmod(c.path(ramFile), 0o600)); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(c.path(ramFile), os.O_RDWR|os.O_CREATE, 0o600)
}

// save freezes the guest, and may leave it frozen whatever the result.
func (c *capture) save(ctx context.Context) error {
	// Firecracker gets links to the files. Nothing is ever opened by a name in
	// the outbox, where a process that a guest took over could leave a trap.
	lent, pages := []string{stateFile}, path.Join(servedName, ramFile)
	if c.served != nil {
		defer c.served.Add(ramFile, pageSink{c})()
	} else {
		lent, pages = append(lent, ramFile), path.Join(captureName, ramFile)
	}
	for _, name := range lent {
		link := filepath.Join(c.outbox, name)
		if err := os.Link(c.path(name), link); err != nil {
			return err
		}
		defer os.Remove(link)
	}
	if err := c.freeze(ctx); err != nil {
		return err
	}
	err := c.api.Save(uncancelable(ctx), path.Join(captureName, stateFile), pages, c.ram.lostTrack)
	if c.saved = err == nil; !c.saved && !api.KeptChanges(err) {
		c.ram.lostTrack = true
	}
	return err
}

// A pageSink is the file of memory that Firecracker is served.
type pageSink struct{ *capture }

func (s pageSink) Size() int64              { return s.ram.size }
func (s pageSink) Read([]byte, int64) error { return unix.EBADF }

// Sync is left to finish, when the guest runs again.
func (pageSink) Sync() error { return nil }

func (s pageSink) Write(b []byte, offset int64) error {
	if s.diff != nil {
		return s.diff.Write(b, offset)
	}
	// All of the memory is mostly zeros, which an empty image has already.
	if !s.ram.hasImage() && bytes.Count(b, []byte{0}) == len(b) {
		return nil
	}
	_, err := s.file.WriteAt(b, offset)
	return err
}

// finish completes the directory if the pages were saved. It then has to succeed for the next capture to build on this one.
func (c *capture) finish(ctx context.Context) (err error) {
	defer c.file.Close()
	if !c.saved {
		return nil
	}
	ctx = uncancelable(ctx)
	if c.diff != nil {
		err = c.finishLayer(ctx)
	} else {
		err = c.finishImage(ctx, c.file)
	}
	c.ram.lostTrack = err != nil
	return err
}

func (c *capture) finishImage(ctx context.Context, image *os.File) (err error) {
	r := &c.ram
	if c.served != nil {
		err = errors.Join(image.Truncate(r.size), image.Sync())
	}
	if err = cmp.Or(err, r.forgetLayers(), c.writeRecord(false)); err != nil {
		return err
	}
	sums, err := filesum.Write(ctx, c.dir, nil)
	if err != nil {
		return err
	}
	return r.setImage(c.path(ramFile), new(sums[ramFile]))
}

func (c *capture) finishLayer(ctx context.Context) error {
	r, changes := &c.ram, c.diff.Over(c.ram.stack)
	imageBytes := host.Allocated(r.link)
	if free, err := host.FreeDisk(c.dir); err == nil && microvm.OutgrowsImage(changes.Bytes(), imageBytes) && free > imageBytes+2*changes.Bytes() {
		return c.rebase(ctx, changes)
	}
	if err := errors.Join(durable.Share(r.link, c.path(ramFile)), c.writeRecord(true)); err != nil {
		return err
	}
	known := filesum.Sums{}
	if r.checksum != nil {
		known[ramFile] = *r.checksum
	}
	sums, err := r.stack.Push(ctx, c.dir, changes, known)
	if err == nil {
		r.layered, r.checksum = changes.Bytes(), new(sums[ramFile])
	}
	return err
}

// rebase folds the layers into a new image.
func (c *capture) rebase(ctx context.Context, changes memlayer.Index) error {
	image, err := c.newImage()
	if err != nil {
		return err
	}
	defer image.Close()
	if err := c.ram.stack.Drain(c.dir, changes, writePages(image)); err != nil {
		return err
	}
	if err := os.Remove(c.file.Name()); err != nil {
		return err
	}
	return c.finishImage(ctx, image)
}

// LayersMemory says that a capture shares the image, unless much of it has changed.
func (m *machine) LayersMemory() bool { return m.served != nil }
