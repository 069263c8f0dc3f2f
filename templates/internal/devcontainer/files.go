package devcontainer

import (
	"archive/tar"
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/untar"
	"sbx/templates/internal/rootfs"
)

const maxFiles = 500_000

// A directory takes untrusted files on the host: none outside it, and only so many.
type directory struct {
	to           *untar.Writer
	limit        int64
	bytes, files int64
}

// fillDirectory makes a directory, and has fill add up to limit bytes to it.
func fillDirectory(name string, limit int64, fill func(*directory) error) error {
	if err := os.MkdirAll(name, 0o755); err != nil {
		return err
	}
	return untar.Fill(name, func(to *untar.Writer) error { return fill(&directory{to: to, limit: limit}) })
}

// add passes over devices and pipes. Of a mode it keeps what git would.
func (d *directory) add(h *tar.Header, content io.Reader) error {
	d.files++
	// Every entry takes a block, so empty ones count too.
	if d.bytes += max(h.Size, 0) + 4*units.KiB; d.bytes > d.limit || h.Size > d.limit || d.files > maxFiles {
		return problem.New(problem.Invalid, "it is over the limit of %s or %d files", units.FormatSize(d.limit), maxFiles).Next("make it smaller")
	}
	if h.FileInfo().Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 {
		return nil
	}
	plain := tar.Header{Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Mode: 0o644, Uid: -1, Gid: -1, ModTime: time.Now()}
	if h.Mode&0o100 != 0 || h.Typeflag == tar.TypeDir {
		plain.Mode = 0o755
	}
	return d.to.Put(&plain, io.LimitReader(content, h.Size))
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
		info, err := e.Info()
		if err != nil {
			return err
		}
		return asEntry(tree, file, name, info, d.add)
	})
}

// asEntry gives add a file of tree as an archive would hold it, under name. It passes over sockets, pipes and devices.
func asEntry(tree fs.FS, file, name string, info fs.FileInfo, add func(*tar.Header, io.Reader) error) (err error) {
	h := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	switch info.Mode().Type() {
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
		return add(h, nil)
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = fs.ReadLink(tree, file); err != nil {
			return err
		}
		return add(h, nil)
	case 0:
		f, err := tree.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
		return add(h, f)
	}
	return nil
}

// hostFS takes the host's paths as they are, where os.DirFS refuses a name that is not UTF-8.
type hostFS struct{}

func (hostFS) Open(name string) (fs.File, error)      { return os.Open(name) }
func (hostFS) ReadLink(name string) (string, error)   { return os.Readlink(name) }
func (hostFS) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(name) }

func everything(string) bool { return true }

// unpack takes a tar archive, compressed or not: registries hold both under one media type.
func (d *directory) unpack(archive io.Reader) error {
	plain, _, err := rootfs.Decompress(archive)
	if err == nil {
		defer plain.Close()
		err = untar.Each(io.LimitReader(plain, 2*d.limit), d.add)
	}
	if err != nil && problem.From(err).Hint == "" {
		return problem.New(problem.Invalid, "its archive cannot be unpacked: %w", err).Next("try another version, or tell its author")
	}
	return err
}
