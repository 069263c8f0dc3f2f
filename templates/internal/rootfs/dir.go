package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"
)

// A hostFile is the contents of a node that are not in an archive.
type hostFile struct {
	open   func() (io.ReadCloser, error)
	digest []byte
}

// NewFile makes a regular file, which root owns, of what open reads.
func NewFile(mode, size int64, open func() (io.ReadCloser, error)) *Node {
	return &Node{Header: tar.Header{Typeflag: tar.TypeReg, Mode: mode, Size: size, ModTime: now()}, host: &hostFile{open: open}}
}

// NewText is NewFile for contents in memory.
func NewText(mode int64, text []byte) *Node {
	return NewFile(mode, int64(len(text)), func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(text)), nil })
}

func now() time.Time { return time.Now().Truncate(time.Second) }

// Put places a node, making the directories above it.
func (t *Tree) Put(name string, node *Node) error { return t.place(name, node) }

// A Filter says whether an entry is left out, and if it is a directory,
// whether something in it may be wanted all the same.
type Filter func(name string) (excluded, enter bool, err error)

// AddDir adds the files, directories and links under a host directory. Links
// stay links, and lead only to what is in the tree. Owners and times are left
// behind, since the keys of the cache do not cover them.
func (t *Tree) AddDir(ctx context.Context, root *os.Root, filter Filter) error {
	began := now()
	t.root.Header.ModTime = began
	return fs.WalkDir(root.FS(), ".", func(name string, d fs.DirEntry, walkErr error) error {
		if name == "." || ctx.Err() != nil {
			return errors.Join(walkErr, context.Cause(ctx))
		}
		excluded, enter, err := filter(name)
		switch {
		case err != nil:
			return err
		case excluded && d.IsDir() && (!enter || walkErr != nil):
			return fs.SkipDir
		case excluded:
			return nil
		case walkErr != nil:
			return walkErr
		}
		node, err := hostNode(root, name)
		if node == nil {
			return err
		}
		node.Header.ModTime = began
		if err := t.count(len(path.Base(name))); err != nil {
			return err
		}
		return t.place(name, node)
	})
}

// hostNode is nil for a socket, a pipe or a device.
func hostNode(root *os.Root, name string) (*Node, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	mode := int64(info.Sys().(*syscall.Stat_t).Mode & 0o7777)
	switch info.Mode().Type() {
	case 0:
		return NewFile(mode, info.Size(), func() (io.ReadCloser, error) { return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) }), nil
	case fs.ModeDir:
		return &Node{Header: tar.Header{Typeflag: tar.TypeDir, Mode: mode}}, nil
	case fs.ModeSymlink:
		target, err := root.Readlink(name)
		if err != nil {
			return nil, err
		}
		return &Node{Header: tar.Header{Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: target}}, nil
	}
	return nil, nil
}

// CopyTo writes the contents of a regular file. A host file must be the same
// each time, or a layer could be stored under the key of other contents.
func (n *Node) CopyTo(w io.Writer) error {
	if n.host == nil {
		_, err := io.Copy(w, n.Open())
		return err
	}
	f, err := n.host.open()
	if err != nil {
		return err
	}
	defer f.Close()
	digest := sha256.New()
	_, err = io.CopyN(io.MultiWriter(w, digest), f, n.Header.Size)
	if errors.Is(err, io.EOF) || err == nil && n.host.digest != nil && !bytes.Equal(n.host.digest, digest.Sum(nil)) {
		return errors.New("it was changed during the build")
	}
	if err == nil {
		n.host.digest = digest.Sum(nil)
	}
	return err
}

// Fingerprint writes all that a copy of the node would hold, but its time.
func (n *Node) Fingerprint(w io.Writer) error {
	h := n.Header
	fmt.Fprintf(w, "%c %o %d %d %d %q\n", h.Typeflag, h.Mode, h.Uid, h.Gid, h.Size, h.Linkname)
	if h.Typeflag != tar.TypeReg {
		return nil
	}
	return n.CopyTo(w)
}
