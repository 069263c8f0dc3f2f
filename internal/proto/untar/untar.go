// Package untar writes the entries of an archive into a directory, with few
// system calls for each, never outside it, and never through a symbolic link.
package untar

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

// maxPath is Linux's limit. It also bounds the directories that are open at once.
const maxPath = 4095

// Each visits the entries of an archive, and reads nothing past its end.
func Each(archive io.Reader, visit func(header *tar.Header, content io.Reader) error) error {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return problem.New(problem.Invalid, "read the archive: %w", err)
		}
		if err := visit(header, entries); err != nil {
			return err
		}
	}
}

// A Writer fills one directory.
type Writer struct {
	cursor
	// unmasked are the bits of a new file's mode that the umask is known to leave alone.
	unmasked uint32
	buffer   []byte
	dirs     []tar.Header
}

// Fill has fill put entries into dir, which must exist.
func Fill(dir string, fill func(*Writer) error) error {
	root, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(root)
	return (&Writer{cursor: cursor{sys: calls{}, root: root}}).run(fill)
}

func (w *Writer) run(fill func(*Writer) error) error {
	defer w.leave(0)
	w.buffer = make([]byte, 128<<10)
	if err := fill(w); err != nil {
		return err
	}
	// Filling a directory changes its time, and its mode may forbid that.
	for _, h := range slices.Backward(w.dirs) {
		fd, err := w.enter(h.Name, nil)
		if errors.Is(err, unix.ENOTDIR) {
			continue // a later entry has replaced it
		}
		if err == nil {
			err = errors.Join(w.sys.SetTime(fd, ".", h.ModTime), w.sys.Chmod(fd, ".", uint32(h.Mode&0o7777)))
		}
		if err != nil {
			return fmt.Errorf("unpack %.200q: %w", h.Name, err)
		}
	}
	return nil
}

// Put makes a file, a directory or a link with the header's mode, time and owner, where -1 leaves
// the process's own. It replaces anything but a directory, for which it gives EISDIR and reads nothing.
func (w *Writer) Put(h *tar.Header, content io.Reader) error {
	if err := w.put(h, content); err != nil {
		return fmt.Errorf("unpack %.200q: %w", h.Name, err)
	}
	return nil
}

func (w *Writer) put(h *tar.Header, content io.Reader) error {
	name := path.Clean(h.Name)
	switch {
	case name == "." || h.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case !filepath.IsLocal(name) || h.Typeflag == tar.TypeLink && !filepath.IsLocal(h.Linkname):
		return problem.New(problem.Invalid, "the path leads out of the directory")
	case len(name) > maxPath:
		return unix.ENAMETOOLONG
	}
	mkdir := func(parent int, name string) error { return w.makeDirectory(parent, name, h) }
	parent, err := w.enter(path.Dir(name), mkdir)
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch h.Typeflag {
	case tar.TypeDir:
		w.dirs = append(w.dirs, tar.Header{Name: name, Mode: h.Mode, ModTime: h.ModTime})
		return mkdir(parent, base)
	case tar.TypeLink:
		return w.link(path.Clean(h.Linkname), parent, base)
	case tar.TypeSymlink:
		if err = w.replacing(parent, base, func() error { return w.sys.Symlink(h.Linkname, parent, base) }); err == nil {
			err = w.sys.Chown(parent, base, h.Uid, h.Gid)
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		err = w.writeFile(parent, base, h, content)
	default:
		return problem.New(problem.Invalid, "only files, directories and links can be unpacked")
	}
	if err != nil {
		return err
	}
	return w.sys.SetTime(parent, base, h.ModTime)
}

func (w *Writer) link(source string, parent int, name string) error {
	from := cursor{sys: w.sys, root: w.root}
	defer from.leave(0)
	dir, err := from.enter(path.Dir(source), nil)
	if err != nil {
		return err
	}
	return w.replacing(parent, name, func() error { return w.sys.Link(dir, path.Base(source), parent, name) })
}

// replacing runs create again after removing a file that is in its way.
func (w *Writer) replacing(parent int, name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := w.sys.Unlink(parent, name); err != nil {
		return err
	}
	return create()
}

func (w *Writer) makeDirectory(parent int, name string, owner *tar.Header) error {
	err := w.replacing(parent, name, func() error { return w.sys.Mkdir(parent, name, 0o755) })
	// The second is what macOS says to the unlinking of a directory.
	if err != nil && !errors.Is(err, unix.EISDIR) && !errors.Is(err, unix.EPERM) {
		return err
	}
	return w.sys.Chown(parent, name, owner.Uid, owner.Gid)
}

func (w *Writer) writeFile(parent int, name string, h *tar.Header, content io.Reader) error {
	fd, mode := -1, uint32(h.Mode&0o7777)
	err := w.replacing(parent, name, func() (err error) {
		fd, err = w.sys.Create(parent, name, mode&w.unmasked)
		return err
	})
	if err != nil {
		return err
	}
	defer w.sys.Close(fd)
	if _, err := io.CopyBuffer(descriptor{w.sys, fd}, content, w.buffer); err != nil {
		return err
	}
	// A new owner takes away the setuid bit, so it comes first.
	if err := w.sys.Chown(fd, "", h.Uid, h.Gid); err != nil || mode&^w.unmasked == 0 {
		return err
	}
	return w.sys.Chmod(fd, "", mode)
}
