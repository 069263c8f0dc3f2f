package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path"

	"sbx/internal/base/progress"
	"sbx/internal/sys/payload"
)

// MakeBootable gives the tree the directories that a guest mounts on, whatever
// the image has in their place, and its working directory.
func (t *Tree) MakeBootable(workdir string) error {
	delete(t.root.children, path.Base(payload.Dir))
	for _, name := range []string{"dev", "proc", "sys"} {
		t.root.children[name] = newDir()
	}
	if t.root.children["tmp"] == nil {
		t.root.children["tmp"] = newDir()
		t.root.children["tmp"].Header.Mode = 0o1777
	}
	// Runtimes ignore a layer's word on the root, so builders leave anything there.
	t.root.Header = DirHeader()
	_, err := t.MkdirAll(workdir)
	return err
}

// Walk visits a node and all below it, each directory before its entries.
func (n *Node) Walk(name string, visit func(name string, n *Node) error) error {
	if err := visit(name, n); err != nil {
		return err
	}
	for _, child := range n.Names() {
		if err := n.children[child].Walk(path.Join(name, child), visit); err != nil {
			return err
		}
	}
	return nil
}

// Write makes the new file name the whole tree, as one archive with no whiteouts.
func (t *Tree) Write(ctx context.Context, name, step string) error {
	event := progress.Event{Step: step, Bytes: true}
	first := map[*Node]string{}
	_ = t.root.Walk(".", func(name string, n *Node) error {
		if _, seen := first[n]; !seen {
			first[n] = name
			event.Total += n.Header.Size
		}
		return nil
	})
	return Create(name, func(w io.Writer) error {
		out := tar.NewWriter(w)
		buf := make([]byte, 256<<10)
		err := t.root.Walk(".", func(name string, n *Node) error {
			h := n.Header
			h.Name = name
			if n.IsDir() {
				h.Name += "/"
			}
			// Few readers of archives can link anything but a regular file, and nothing else needs it.
			if h.Typeflag == tar.TypeReg && first[n] != name {
				h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first[n], 0
			}
			if err := errors.Join(context.Cause(ctx), out.WriteHeader(&h)); err != nil || h.Size == 0 {
				return err
			}
			event.Done += h.Size
			if n.host != nil {
				return n.CopyTo(out)
			}
			_, err := io.CopyBuffer(out, n.Open(), buf)
			progress.Report(ctx, event)
			return err
		})
		if err != nil {
			return err
		}
		return out.Close()
	})
}

// Create makes a new file of what write produces.
func Create(name string, write func(io.Writer) error) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	if err = write(w); err == nil {
		err = w.Flush()
	}
	return errors.Join(err, f.Close())
}
