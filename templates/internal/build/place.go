package build

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	mode "github.com/tonistiigi/dchapes-mode"

	"sbx/internal/base/problem"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
)

// A placer writes a layer that puts files into a tree. The paths in it have no links.
type placer struct {
	out  *tar.Writer
	tree *rootfs.Tree
	// owner and mode change those of what is placed, unless they are nil.
	owner  *owner
	mode   *mode.Set
	filter rootfs.Filter
	budget *rootfs.Budget

	made map[string]bool
}

type owner struct{ uid, gid int }

func newPlacer(w io.Writer, tree *rootfs.Tree) *placer {
	return &placer{out: tar.NewWriter(w), tree: tree, made: map[string]bool{}, budget: rootfs.NewBudget(2 * rootfs.MaxBytes)}
}

// place has fill write a layer on top of the stage.
func (s *stage) place(ctx context.Context, in dockerfile.Instruction, w io.Writer, fill func(*placer) error) error {
	tree, err := s.files(ctx)
	if err != nil {
		return err
	}
	p := newPlacer(w, tree)
	err = fill(p)
	if _, system := errors.AsType[syscall.Errno](err); !system && problem.Is(err, problem.Internal) {
		return in.Fault("%v", err)
	}
	if err != nil {
		return err
	}
	return p.out.Close()
}

func (p *placer) write(name string, h tar.Header) error {
	h.Name = name[1:]
	if p.owner != nil {
		h.Uid, h.Gid = p.owner.uid, p.owner.gid
	}
	if h.Typeflag == tar.TypeDir {
		p.made[name] = true
	}
	if err := p.budget.Take(h.Size + 1024); err != nil {
		return err
	}
	return p.out.WriteHeader(&h)
}

// makeDirs gives the path that dir leads to, making what is missing of it.
func (p *placer) makeDirs(dir string) (string, error) {
	dir, found, err := p.tree.Resolve(dir, true)
	switch {
	case err != nil:
		return "", err
	case found != nil && !found.IsDir():
		return "", fmt.Errorf("%q is not a directory", dir)
	case found != nil || p.made[dir]:
		return dir, nil
	}
	if _, err := p.makeDirs(path.Dir(dir)); err != nil {
		return "", err
	}
	h := rootfs.DirHeader()
	h.ModTime = time.Now().Truncate(time.Second)
	return dir, p.write(dir, h)
}

// isDir says whether dest is a directory, or is written as one.
func (p *placer) isDir(dest string) bool {
	resolved, found, _ := p.tree.Resolve(dest, true)
	return strings.HasSuffix(dest, "/") || strings.HasSuffix(dest, "/.") || p.made[resolved] || found != nil && found.IsDir()
}

// put makes dest a copy of a file, or adds the entries of a directory to it.
func (p *placer) put(ctx context.Context, from pick, dest string) error {
	linked := map[*rootfs.Node]string{}
	return from.walk(ctx, p.filter, func(name string, n *rootfs.Node) error {
		// A link to a directory, as /bin often is, stays a link and gets the entries.
		target, found, err := p.tree.Resolve(dest+"/"+name, n.IsDir() || name == ".")
		if err != nil {
			return err
		}
		switch {
		case found != nil && found.IsDir() != n.IsDir():
			return fmt.Errorf("a file and a directory cannot replace each other at %q", target)
		case n.IsDir() && (target == "/" || name == "." && (found != nil || p.made[target])):
			return nil
		}
		if _, err := p.makeDirs(path.Dir(target)); err != nil {
			return err
		}
		h := n.Header
		if p.mode != nil && h.Typeflag != tar.TypeSymlink {
			h.Mode = modeBits(p.mode.Apply(h.FileInfo().Mode()))
		}
		if h.Typeflag != tar.TypeReg {
			return p.write(target, h)
		}
		if first, ok := linked[n]; ok {
			return p.write(target, tar.Header{Typeflag: tar.TypeLink, Linkname: first[1:]})
		}
		linked[n] = target
		if err := p.write(target, h); err != nil {
			return err
		}
		return n.CopyTo(p.out)
	})
}

func modeBits(m fs.FileMode) int64 {
	bits := int64(m.Perm())
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if m&special != 0 {
			bits |= 0o1000 << i
		}
	}
	return bits
}

// findOwner reads USER or USER:GROUP, by name or number.
func findOwner(tree *rootfs.Tree, spec string) (*owner, error) {
	user, group, _ := strings.Cut(spec, ":")
	entry, err := findAccount(tree, "/etc/passwd", "user", cmp.Or(user, "root"))
	if err != nil {
		return nil, err
	}
	o := &owner{entry[0], entry[1]}
	if group != "" {
		entry, err = findAccount(tree, "/etc/group", "group", group)
		o.gid = entry[0]
	}
	return o, err
}

// findAccount gives the two numbers of an entry. A number stands for itself, twice.
func findAccount(tree *rootfs.Tree, file, kind, name string) ([2]int, error) {
	number := func(text string) (int, bool) {
		id, err := strconv.ParseUint(text, 10, 31)
		return int(id), err == nil
	}
	if id, ok := number(name); ok || name == "root" {
		return [2]int{id, id}, nil
	}
	text, err := tree.ReadFile(file, 16<<20)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && fields[0] == name {
			id, ok := number(fields[2])
			if primary, _ := number(fields[3]); ok {
				return [2]int{id, primary}, nil
			}
		}
	}
	return [2]int{}, cmp.Or[error](err, problem.New(problem.NotFound, "the image has no %s %q", kind, name).Next("add it with an earlier RUN, or give its number"))
}
