// Package dotfiles packs the user's dotfiles for a create. The client does it,
// with its own files and credentials, since the daemon may be on another machine.
package dotfiles

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
)

// maxPacked leaves room in a request, where it takes a third more.
const maxPacked = 5 * units.MiB

// Pack gives a compressed archive of a repository's last commit, or of a directory
// as it is now. A relative path starts at dir.
func Pack(ctx context.Context, source, dir string) ([]byte, error) {
	var packed boundedBuffer
	zipped := gzip.NewWriter(&packed)
	var err error
	if gitsync.IsLocal(source) {
		err = packDirectory(ctx, zipped, locate(source, dir))
	} else {
		err = packRepository(ctx, zipped, source)
	}
	if err == nil {
		err = zipped.Close()
	}
	if packed.full {
		return nil, problem.New(problem.Invalid, "%s takes more than %s when compressed", gitsync.Redact(source), units.FormatSize(maxPacked)).
			Next("name a directory with less in it, and have its install script fetch the rest")
	}
	if err != nil {
		return nil, err
	}
	return packed.data.Bytes(), nil
}

type boundedBuffer struct {
	data bytes.Buffer
	full bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.full = b.full || int64(b.data.Len()+len(p)) > maxPacked; b.full {
		return 0, io.ErrShortWrite
	}
	return b.data.Write(p)
}

func locate(path, dir string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func packRepository(ctx context.Context, w io.Writer, address string) error {
	cache, err := layout.FindCache()
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "sbx-dotfiles")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	return gitsync.Archive(ctx, gitsync.Request{Source: address, Depth: 1, Cache: cache.Mirrors(), Scratch: scratch}, w)
}

// packDirectory leaves out .git, whose configuration may hold a token. It follows no link.
func packDirectory(ctx context.Context, w io.Writer, dir string) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return problem.New(problem.NotFound, "there is no directory %s", dir).Next("set dotfiles in [personal] to a directory or to a repository's whole address")
	}
	archive, tree := tar.NewWriter(w), os.DirFS(dir)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case entry.Name() == ".git" && entry.IsDir():
			return fs.SkipDir
		case entry.Name() == ".git" || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return nil
		}
		return add(archive, tree, name, entry)
	})
	if errors.Is(err, fs.ErrPermission) {
		return problem.New(problem.Invalid, "in %s: %w", dir, err).Next("make that readable, or move it away")
	} else if err != nil {
		return err
	}
	return archive.Close()
}

func add(archive *tar.Writer, tree fs.FS, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch entry.Type() {
	case fs.ModeDir:
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fs.ReadLink(tree, name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	}
	f, err := tree.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, f, header.Size)
	return err
}
