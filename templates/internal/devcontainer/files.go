package devcontainer

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const maxFiles = 500_000

// A directory takes untrusted files on the host: none outside it, and only so many.
type directory struct {
	*os.Root
	limit        int64
	bytes, files int64
}

func newDirectory(name string, limit int64) (*directory, error) {
	if err := os.MkdirAll(name, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(name)
	return &directory{Root: root, limit: limit}, err
}

// add makes a directory, a link to target, or a file with content.
func (d *directory) add(name string, info fs.FileInfo, target string, content io.Reader) error {
	d.files++
	// Every entry takes a block, so empty ones count too.
	if d.bytes += info.Size() + 4*units.KiB; d.bytes > d.limit || info.Size() > d.limit || d.files > maxFiles {
		return problem.New(problem.Invalid, "it is over the limit of %s or %d files", units.FormatSize(d.limit), maxFiles).Next("make it smaller")
	}
	if !filepath.IsLocal(name) {
		return problem.New(problem.Invalid, "its path %.200q leads out of it", name).Next("tell its author")
	}
	if info.IsDir() {
		return d.MkdirAll(name, 0o755)
	}
	if err := d.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return d.Symlink(target, name)
	}
	// The daemon's umask must not decide what an image holds.
	mode := fs.FileMode(0o644)
	if info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	f, err := d.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, io.LimitReader(content, info.Size()))
	return errors.Join(err, f.Chmod(mode), f.Close())
}

// copyTree copies what is under dir in tree, but for the entries at its top that want refuses.
func (d *directory) copyTree(ctx context.Context, tree fs.FS, dir string, want func(name string) bool) error {
	return fs.WalkDir(tree, dir, func(file string, e fs.DirEntry, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, file) // the walk stays under dir
		if name == "." && !e.IsDir() {
			return problem.New(problem.Invalid, "it is not a directory").Next("name one")
		}
		if name != "." && path.Dir(name) == "." && !want(name) {
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		return d.copyEntry(tree, file, name, e)
	})
}

func (d *directory) copyEntry(tree fs.FS, file, name string, e fs.DirEntry) error {
	info, err := e.Info()
	switch {
	case err != nil:
		return err
	case e.IsDir():
		if err := d.add(name, info, "", nil); err != nil {
			return err
		}
		return d.Chmod(name, 0o755)
	case e.Type() == fs.ModeSymlink:
		target, err := fs.ReadLink(tree, file)
		if err != nil {
			return err
		}
		return d.add(name, info, target, nil)
	case !e.Type().IsRegular():
		return nil
	}
	f, err := tree.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	return d.add(name, info, "", f)
}

func everything(string) bool { return true }

// unpack takes a tar archive, compressed or not: registries hold both under one media type.
func (d *directory) unpack(archive io.Reader) error {
	buffered := bufio.NewReader(archive)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" {
		archive = buffered
	} else if unzipped, err := gzip.NewReader(buffered); err != nil {
		return damaged(err)
	} else {
		archive = io.LimitReader(unzipped, 2*d.limit)
	}
	entries := tar.NewReader(archive)
	for {
		header, err := entries.Next()
		if err == io.EOF { //nolint:errorlint // Next gives it as it is
			return nil
		} else if err != nil {
			return damaged(err)
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeDir, tar.TypeReg, tar.TypeSymlink:
			err = d.add(name, header.FileInfo(), header.Linkname, entries)
		case tar.TypeLink:
			if err = d.add(path.Dir(name), (&tar.Header{Typeflag: tar.TypeDir}).FileInfo(), "", nil); err == nil {
				err = d.Link(header.Linkname, name)
			}
		}
		if problem.Is(err, problem.Internal) {
			return damaged(fmt.Errorf("%.200q: %w", header.Name, err))
		} else if err != nil {
			return err
		}
	}
}

func damaged(err error) error {
	return problem.New(problem.Invalid, "its archive cannot be unpacked: %w", err).Next("try another version, or tell its author")
}
