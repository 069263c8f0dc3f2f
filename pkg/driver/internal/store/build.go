package store

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Build makes dir a sealed disk that holds the tree in a tar archive.
func Build(ctx context.Context, dir string, archive io.Reader) error {
	if err := assemble("", dir, head{Format: Format, NextIno: RootIno + 1}, nil, 1); err != nil {
		return err
	}
	files, err := OpenFiles(dir)
	if err != nil {
		return err
	}
	defer files.Close()
	s, err := Open(files, Options{})
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.update(func() error {
		s.putAttr(RootIno, Attr{Mode: unix.S_IFDIR | 0o755, Links: 2, Size: BlockSize})
		return nil
	}); err != nil {
		return err
	}
	b := builder{s: s, buffer: make([]byte, 1<<20)}
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		if err := b.add(h, r); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
	}
	s.mu.Lock()
	s.base.Image = s.space.used
	s.mu.Unlock()
	if err := s.Settle(); err != nil {
		return err
	}
	return createLayer(dir, 2)
}

// Built reports whether dir has all the files that [Build] left in it.
func Built(dir string) bool {
	files, err := OpenFilesReadOnly(dir)
	if err != nil {
		return false
	}
	defer files.Close()
	_, err = Open(files, Options{})
	return err == nil && !files.HeadDamaged
}

type builder struct {
	s      *Store
	buffer []byte
}

func (b *builder) add(h *tar.Header, contents io.Reader) error {
	a := Attr{Mode: uint32(h.Mode) & 0o7777, UID: uint32(h.Uid), GID: uint32(h.Gid)}
	a.Mtime = h.ModTime.UnixNano()
	a.Atime, a.Ctime = a.Mtime, a.Mtime
	var target string
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeLink:
		a.Mode |= unix.S_IFREG
	case tar.TypeDir:
		a.Mode |= unix.S_IFDIR
	case tar.TypeSymlink:
		a.Mode, target = unix.S_IFLNK|0o777, h.Linkname
	case tar.TypeFifo:
		a.Mode |= unix.S_IFIFO
	case tar.TypeChar:
		a.Mode, a.Major, a.Minor = a.Mode|unix.S_IFCHR, uint32(h.Devmajor), uint32(h.Devminor)
	case tar.TypeBlock:
		a.Mode, a.Major, a.Minor = a.Mode|unix.S_IFBLK, uint32(h.Devmajor), uint32(h.Devminor)
	default:
		return nil
	}
	dir, name, err := b.parent(h.Name)
	if err != nil {
		return err
	}
	parent, err := b.s.Stat(dir)
	if err != nil {
		return err
	}
	var ino uint64
	if h.Typeflag == tar.TypeLink {
		err = b.link(dir, name, h.Linkname, a.Ctime)
	} else if ino, err = b.create(dir, name, a, target); err == nil {
		err = b.fill(ino, a, h, contents)
	}
	if err != nil || name == "" {
		return err
	}
	return b.s.SetAttr(dir, func(a *Attr) { a.Mtime, a.Ctime = parent.Mtime, parent.Ctime })
}

// parent finds or makes the directory of an archive's path. The name is empty for the root.
func (b *builder) parent(full string) (dir uint64, name string, err error) {
	names := strings.Split(path.Clean("/" + full)[1:], "/")
	dir = RootIno
	for _, name := range names[:len(names)-1] {
		e, err := b.s.Lookup(dir, name)
		if errors.Is(err, unix.ENOENT) {
			e.Ino, err = b.s.Create(dir, name, Attr{Mode: unix.S_IFDIR | 0o755}, "")
		} else if err == nil && e.Type != unix.S_IFDIR {
			err = unix.ENOTDIR
		}
		if err != nil {
			return 0, "", err
		}
		dir = e.Ino
	}
	return dir, names[len(names)-1], nil
}

// create lets a later member replace an earlier one, as tar does.
func (b *builder) create(dir uint64, name string, a Attr, target string) (uint64, error) {
	old, err := Entry{Ino: RootIno, Type: unix.S_IFDIR}, error(nil)
	if name != "" {
		old, err = b.s.Lookup(dir, name)
	}
	if err == nil && old.Type == unix.S_IFDIR && a.IsDir() {
		return old.Ino, b.s.SetAttr(old.Ino, func(have *Attr) {
			a.Links, a.Size = have.Links, have.Size
			*have = a
		})
	}
	if err == nil {
		if err := errors.Join(b.s.Unlink(dir, name, a.Ctime), b.s.Release(old.Ino)); err != nil {
			return 0, err
		}
	}
	return b.s.Create(dir, name, a, target)
}

func (b *builder) link(dir uint64, name, target string, now int64) error {
	targetDir, targetName, err := b.parent(target)
	if err != nil {
		return err
	}
	e, err := b.s.Lookup(targetDir, targetName)
	if err != nil {
		return fmt.Errorf("link to %q: %w", target, err)
	}
	if name == "" {
		return os.ErrExist
	}
	return b.s.Link(dir, name, e.Ino, now)
}

func (b *builder) fill(ino uint64, a Attr, h *tar.Header, contents io.Reader) error {
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, "SCHILY.xattr."); ok {
			if err := b.s.SetXattr(ino, name, value, 0, a.Ctime); err != nil {
				return err
			}
		}
	}
	for off := int64(0); a.Type() == unix.S_IFREG && off < h.Size; {
		n, err := io.ReadFull(contents, b.buffer[:min(int64(len(b.buffer)), h.Size-off)])
		if err != nil {
			return err
		}
		if _, err := b.s.WriteAt(ino, b.buffer[:n], off, func(*Attr) {}); err != nil {
			return err
		}
		off += int64(n)
	}
	return nil
}
