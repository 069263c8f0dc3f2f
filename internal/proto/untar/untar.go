// Package untar extracts an archive for one owner, with few system calls for
// each file and never outside the target directory.
package untar

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/gitindex"
)

type extractor struct {
	cursor
	uid, gid int
	buffer   []byte

	dirs []*tar.Header // their times are set last, as filling them changes those
}

// Extract unpacks files, directories and links into dir, replacing files of
// the same name and following no symbolic link. The owner also gets dir if
// that is new or empty.
func Extract(dir string, archive io.Reader, uid, gid int) error {
	if !path.IsAbs(dir) {
		return problem.New(problem.Invalid, "cannot unpack into %q", dir).Next("give an absolute path")
	}
	x := &extractor{cursor: cursor{sys: calls{dir}}, uid: uid, gid: gid}
	if err := x.openTarget(path.Clean(dir)); err != nil {
		return fmt.Errorf("unpack into %s: %w", dir, err)
	}
	defer unix.Close(x.root)
	return Into(x.sys, x.root, dir, archive, uid, gid)
}

// Into is [Extract] for the directory dir, which is open in sys as root.
func Into(sys System, root int, dir string, archive io.Reader, uid, gid int) error {
	x := &extractor{cursor: cursor{sys: sys, root: root}, uid: uid, gid: gid, buffer: make([]byte, 128<<10)}
	defer x.leave(0)

	// Each read of an SSH channel may send a packet, so make them large.
	entries := tar.NewReader(bufio.NewReaderSize(archive, 256<<10))
	isCheckout := false
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return problem.New(problem.Invalid, "read the archive: %w", err)
		}
		if err := x.extract(header, entries); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", header.Name, dir, err)
		}
		isCheckout = isCheckout || header.Name == gitindex.Path && header.Typeflag == tar.TypeReg
	}
	if isCheckout {
		if err := sys.Restamp(root); err != nil {
			return fmt.Errorf("finish the git index in %s: %w", dir, err)
		}
	}
	for _, header := range slices.Backward(x.dirs) {
		if err := x.finishDirectory(header); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", header.Name, dir, err)
		}
	}
	return nil
}

func (x *extractor) makeTarget(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := x.makeTarget(path.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, x.uid, x.gid)
}

func (x *extractor) openTarget(dir string) error {
	if err := x.makeTarget(dir); err != nil {
		return err
	}
	target, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	info, err := target.Stat()
	if err != nil {
		return err
	}
	// A shared directory such as /tmp keeps its owner.
	if names, _ := target.Readdirnames(1); len(names) == 0 && info.Mode()&fs.ModeSticky == 0 {
		if err := target.Chown(x.uid, x.gid); err != nil {
			return err
		}
	}
	x.root, err = unix.Openat(int(target.Fd()), ".", unix.O_PATH|unix.O_CLOEXEC, 0)
	return err
}

func (x *extractor) extract(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if !filepath.IsLocal(name) || (header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname)) {
		return problem.New(problem.Invalid, "the path leads out of the directory")
	}
	parent, err := x.enter(path.Dir(name), x.makeDirectory)
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch header.Typeflag {
	case tar.TypeDir:
		x.dirs = append(x.dirs, header)
		return x.makeDirectory(parent, base)
	case tar.TypeLink:
		return x.link(path.Clean(header.Linkname), parent, base)
	case tar.TypeSymlink:
		if err = x.replacing(parent, base, func() error { return x.sys.Symlink(header.Linkname, parent, base) }); err == nil {
			err = x.sys.Chown(parent, base, x.uid, x.gid)
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		err = x.writeFile(parent, base, uint32(header.Mode&0o7777), content)
	default:
		return problem.New(problem.Invalid, "only files, directories and links can be unpacked")
	}
	if err != nil {
		return err
	}
	return x.sys.SetTime(parent, base, header.ModTime)
}

func (x *extractor) link(source string, parent int, name string) error {
	from := cursor{sys: x.sys, root: x.root}
	defer from.leave(0)
	dir, err := from.enter(path.Dir(source), nil)
	if err != nil {
		return err
	}
	return x.replacing(parent, name, func() error { return x.sys.Link(dir, path.Base(source), parent, name) })
}

// replacing runs create again after removing a file that is in its way.
func (x *extractor) replacing(parent int, name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := x.sys.Unlink(parent, name); err != nil {
		return err
	}
	return create()
}

func (x *extractor) makeDirectory(parent int, name string) error {
	err := x.replacing(parent, name, func() error { return x.sys.Mkdir(parent, name, 0o755) })
	if err != nil && !errors.Is(err, unix.EISDIR) {
		return err
	}
	return x.sys.Chown(parent, name, x.uid, x.gid)
}

func (x *extractor) finishDirectory(header *tar.Header) error {
	fd, err := x.enter(path.Clean(header.Name), nil)
	if err != nil {
		return err
	}
	if err := x.sys.Chmod(fd, ".", uint32(header.Mode&0o7777)); err != nil {
		return err
	}
	return x.sys.SetTime(fd, ".", header.ModTime)
}

func (x *extractor) writeFile(parent int, name string, mode uint32, content io.Reader) error {
	// The agent's umask leaves these bits alone.
	const plain = 0o755
	var fd int
	err := x.replacing(parent, name, func() (err error) {
		fd, err = x.sys.Create(parent, name, mode&plain)
		return err
	})
	if err != nil {
		return err
	}
	defer x.sys.Close(fd)
	if _, err := io.CopyBuffer(descriptor{x.sys, fd}, content, x.buffer); err != nil {
		return err
	}
	if err := x.sys.Chown(fd, "", x.uid, x.gid); err != nil {
		return err
	}
	if mode&^plain != 0 {
		return x.sys.Chmod(fd, "", mode)
	}
	return nil
}
