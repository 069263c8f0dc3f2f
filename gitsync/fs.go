package gitsync

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
)

const (
	maxLinks = 40 // as Linux has it
	// maxOpen is the largest file of FS, which holds an open file in memory.
	maxOpen = 256 << 20
)

var errLeaves = errors.New("a link leads out of the repository")

// FS gives the working tree, carried changes and submodules included, without
// .git. It follows links inside the repository, fails on those that leave it,
// and is an [fs.ReadLinkFS]. Files are as git stores them: no line ends are
// converted, and a file in LFS is its pointer.
func (c *Checkout) FS() fs.FS { return treeFS{c} }

type treeFS struct{ root *Checkout }

// A node is an entry of a tree, and the repository that holds its object.
type node struct {
	repo *Checkout
	path string // in repo
	object.TreeEntry
}

func (n node) children() ([]node, error) {
	if n.Mode == filemode.Submodule {
		sub := n.repo.submoduleAt(n.path)
		if sub == nil {
			return nil, nil
		}
		n = sub.top()
	}
	if n.Mode != filemode.Dir {
		return nil, syscall.ENOTDIR
	}
	entries, err := n.repo.entries(n.Hash)
	var nodes []node
	for _, entry := range entries {
		if badName(entry.Name) == "" {
			nodes = append(nodes, node{n.repo, path.Join(n.path, entry.Name), entry})
		}
	}
	return nodes, err
}

func (c *Checkout) top() node {
	return node{repo: c, TreeEntry: object.TreeEntry{Name: ".", Mode: filemode.Dir, Hash: c.tree}}
}

func (t treeFS) find(op, name string, follow bool) (node, error) {
	fail := func(err error) (node, error) { return node{}, &fs.PathError{Op: op, Path: name, Err: err} }
	if !fs.ValidPath(name) {
		return fail(fs.ErrInvalid)
	}
	trail, links := []node{t.root.top()}, 0
	for rest := strings.Split(name, "/"); len(rest) > 0; {
		part := rest[0]
		rest = rest[1:]
		switch {
		case part == "" || part == ".":
			continue
		case part == ".." && len(trail) == 1:
			return fail(errLeaves)
		case part == "..":
			trail = trail[:len(trail)-1]
			continue
		}
		children, err := trail[len(trail)-1].children()
		if err != nil {
			return fail(err)
		}
		at := slices.IndexFunc(children, func(n node) bool { return n.Name == part })
		if at < 0 {
			return fail(fs.ErrNotExist)
		}
		found := children[at]
		if found.Mode != filemode.Symlink || len(rest) == 0 && !follow {
			trail = append(trail, found)
			continue
		}
		target, err := found.repo.readBlob(found.Hash, maxPath)
		switch links++; {
		case err != nil:
			return fail(err)
		case links > maxLinks:
			return fail(syscall.ELOOP)
		case bytes.HasPrefix(target, []byte("/")):
			return fail(errLeaves)
		}
		rest = append(strings.Split(string(target), "/"), rest...)
	}
	found := trail[len(trail)-1]
	found.Name = path.Base(name)
	return found, nil
}

func (t treeFS) Open(name string) (fs.File, error) {
	n, err := t.find("open", name, true)
	if err != nil {
		return nil, err
	}
	f := &openFile{info: info{n}}
	if f.info.IsDir() {
		f.children, err = n.children()
	} else {
		var content []byte
		content, err = n.repo.readBlob(n.Hash, maxOpen)
		f.content.Reset(content)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return f, nil
}

func (t treeFS) Stat(name string) (fs.FileInfo, error)  { return t.stat(name, true) }
func (t treeFS) Lstat(name string) (fs.FileInfo, error) { return t.stat(name, false) }

func (t treeFS) stat(name string, follow bool) (fs.FileInfo, error) {
	n, err := t.find("stat", name, follow)
	if err != nil {
		return nil, err
	}
	return info{n}, nil
}

func (t treeFS) ReadLink(name string) (string, error) {
	n, err := t.find("readlink", name, false)
	if err != nil {
		return "", err
	}
	if n.Mode != filemode.Symlink {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	target, err := n.repo.readBlob(n.Hash, maxPath)
	return string(target), err
}

type openFile struct {
	info     info
	content  bytes.Reader
	children []node
}

func (f *openFile) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *openFile) Close() error               { return nil }

func (f *openFile) Read(p []byte) (int, error) {
	if f.info.IsDir() {
		return 0, &fs.PathError{Op: "read", Path: f.info.Name(), Err: syscall.EISDIR}
	}
	return f.content.Read(p)
}

func (f *openFile) ReadDir(limit int) (list []fs.DirEntry, _ error) {
	switch {
	case !f.info.IsDir():
		return nil, &fs.PathError{Op: "readdir", Path: f.info.Name(), Err: syscall.ENOTDIR}
	case limit > 0 && len(f.children) == 0:
		return nil, io.EOF
	}
	for ; len(f.children) > 0 && (limit <= 0 || len(list) < limit); f.children = f.children[1:] {
		list = append(list, fs.FileInfoToDirEntry(info{f.children[0]}))
	}
	return list, nil
}

type info struct{ n node }

func (i info) Name() string       { return i.n.Name }
func (i info) ModTime() time.Time { return time.Unix(0, 0) }
func (i info) IsDir() bool        { return i.Mode().IsDir() }
func (i info) Sys() any           { return nil }

func (i info) Size() int64 {
	if i.IsDir() {
		return 0
	}
	return i.n.repo.blobSize(i.n.Hash)
}

func (i info) Mode() fs.FileMode {
	switch i.n.Mode {
	case filemode.Dir, filemode.Submodule:
		return fs.ModeDir | 0o755
	case filemode.Symlink:
		return fs.ModeSymlink | 0o777
	case filemode.Executable:
		return 0o755
	}
	return 0o644
}

// badName says why a tree may not hold an entry of this name, or gives "".
func badName(name string) string {
	switch {
	case name == "" || name == "." || name == ".." || strings.Contains(name, "/"):
		return "leaves its directory"
	case strings.EqualFold(name, ".git"):
		return "would overwrite git's own files"
	case len(name) > maxName:
		return "is too long"
	}
	return ""
}
