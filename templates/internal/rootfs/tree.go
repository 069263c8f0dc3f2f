// Package rootfs stacks layers into one root file system without extracting
// them: the tree is in memory, and its contents stay in the archives. No name
// in a layer is ever a path on the host.
package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	maxLinks       = 40
)

// A Node is a file of any type. Hard links are one Node under several names.
type Node struct {
	// Header has no Name.
	Header   tar.Header
	archive  *os.File
	offset   int64
	host     *hostFile
	children map[string]*Node
}

func (n *Node) IsDir() bool { return n.Header.Typeflag == tar.TypeDir }

// Open reads a regular file that came from an archive.
func (n *Node) Open() *io.SectionReader {
	return io.NewSectionReader(n.archive, n.offset, n.Header.Size)
}

// Names lists a directory, in order.
func (n *Node) Names() []string { return slices.Sorted(maps.Keys(n.children)) }

// DirHeader describes a directory that a layer implies and does not list.
func DirHeader() tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}
}

func newDir() *Node { return &Node{Header: DirHeader(), children: map[string]*Node{}} }

// A Tree is a root file system. It keeps its archives open until it is closed.
type Tree struct {
	root              *Node
	archives          []*os.File
	entries, metadata int64
}

func New() *Tree { return &Tree{root: newDir()} }

func (t *Tree) Close() {
	for _, f := range t.archives {
		f.Close()
	}
}

type entry struct {
	name string
	node *Node
}

// Apply lays an uncompressed archive over the tree. Its whiteouts delete from
// the layers below, and never from the archive itself.
func (t *Tree) Apply(ctx context.Context, archive string) error {
	entries, err := t.index(ctx, archive)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return t.whiteOut(e.name) })
	for _, e := range entries {
		if err := t.place(e.name, e.node); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) index(ctx context.Context, archive string) ([]entry, error) {
	f, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	t.archives = append(t.archives, f)
	var entries []entry
	for in := tar.NewReader(f); ctx.Err() == nil; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if h, err = plainHeader(h); err != nil {
			return nil, err
		}
		size := len(h.Name) + len(h.Linkname)
		for key, value := range h.PAXRecords {
			size += len(key) + len(value)
		}
		if err := t.count(size); err != nil {
			return nil, err
		}
		offset, err := f.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		node := &Node{Header: *h, archive: f, offset: offset}
		node.Header.Name = ""
		entries = append(entries, entry{h.Name, node})
	}
	return nil, context.Cause(ctx)
}

func (t *Tree) count(metadata int) error {
	t.entries++
	t.metadata += int64(metadata)
	if t.entries > MaxEntries || t.metadata > maxMetadata {
		return problem.New(problem.Invalid, "it has more than %d entries, or more than %s of names and attributes", MaxEntries, units.FormatSize(maxMetadata)).
			Next("use a smaller image")
	}
	return nil
}

// whiteOut carries out an entry that is a whiteout. It follows no link: the
// layer may be about to put a directory in that link's place.
func (t *Tree) whiteOut(name string) bool {
	dir, base := path.Split(name)
	hidden, ok := strings.CutPrefix(base, whiteoutPrefix)
	if !ok {
		// Layers from aufs keep its own bookkeeping in such directories.
		return strings.HasPrefix(name, whiteoutPrefix+whiteoutPrefix)
	}
	parent := t.root
	for part := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if parent = parent.children[part]; parent == nil {
			return true
		}
	}
	if base == opaqueMarker {
		clear(parent.children)
	} else {
		delete(parent.children, hidden)
	}
	return true
}

func (t *Tree) place(name string, node *Node) error {
	if name == "." {
		if node.IsDir() {
			t.root.Header = node.Header
		}
		return nil
	}
	if node.Header.Typeflag == tar.TypeLink {
		_, target, err := t.Resolve(node.Header.Linkname, false)
		if err != nil || target == nil || target.IsDir() {
			return unsafeEntry(name, fmt.Sprintf("is a hard link to %.200q, which is no file", node.Header.Linkname))
		}
		node = target
	}
	parent, err := t.MkdirAll(path.Dir(name))
	if err != nil {
		return unsafeEntry(name, "cannot be placed: "+err.Error())
	}
	base := path.Base(name)
	if node.IsDir() {
		node.children = map[string]*Node{}
		if old := parent.children[base]; old != nil && old.IsDir() {
			node.children = old.children
		}
	}
	parent.children[base] = node
	return nil
}

// Resolve follows links as a process whose root is the tree would. It gives
// the absolute path with no link in it, and what is there, which may be nothing.
func (t *Tree) Resolve(name string, followLast bool) (string, *Node, error) {
	var names []string
	nodes := []*Node{t.root}
	links := 0
	for rest := strings.Split(name, "/"); len(rest) > 0; {
		part, here := rest[0], nodes[len(nodes)-1]
		rest = rest[1:]
		switch {
		case part == "" || part == ".":
			continue
		case here != nil && !here.IsDir():
			return "", nil, fmt.Errorf("%.200q is not a directory", "/"+path.Join(names...))
		case part == "..":
			names, nodes = names[:max(len(names)-1, 0)], nodes[:max(len(nodes)-1, 1)]
			continue
		}
		var next *Node
		if here != nil {
			next = here.children[part]
		}
		if next == nil || next.Header.Typeflag != tar.TypeSymlink || len(rest) == 0 && !followLast {
			names, nodes = append(names, part), append(nodes, next)
			continue
		}
		if links++; links > maxLinks {
			return "", nil, fmt.Errorf("%.200q is a loop of links", name)
		}
		if path.IsAbs(next.Header.Linkname) {
			names, nodes = nil, nodes[:1]
		}
		rest = append(strings.Split(next.Header.Linkname, "/"), rest...)
	}
	resolved := "/" + path.Join(names...)
	if len(resolved) > maxPath {
		return "", nil, fmt.Errorf("%.200q leads to a path that is too long for Linux", name)
	}
	return resolved, nodes[len(nodes)-1], nil
}

// MkdirAll gives the directory that name leads to, making what is missing.
func (t *Tree) MkdirAll(name string) (*Node, error) {
	resolved, dir, err := t.Resolve(name, true)
	if err != nil {
		return nil, err
	}
	if dir == nil {
		dir = t.root
		for part := range strings.SplitSeq(resolved[1:], "/") {
			if dir.children[part] == nil {
				if err := t.count(len(part)); err != nil {
					return nil, err
				}
				dir.children[part] = newDir()
			}
			dir = dir.children[part]
		}
	}
	if !dir.IsDir() {
		return nil, fmt.Errorf("%.200q is not a directory", resolved)
	}
	return dir, nil
}

// ReadFile gives up to limit bytes of a regular file, and nothing if there is none.
func (t *Tree) ReadFile(name string, limit int64) ([]byte, error) {
	_, node, _ := t.Resolve(name, true)
	if node == nil || node.Header.Typeflag != tar.TypeReg {
		return nil, nil
	}
	return io.ReadAll(io.LimitReader(node.Open(), limit))
}
