// Package filecopy moves a file or a tree between the host and a guest as a tar
// archive. The same code runs at both ends, so the image needs no programs.
//
// The first entry is named ".", and the rest follow depth first. The receiver
// alone decides what the top is called.
package filecopy

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"syscall"

	"sbx/internal/base/problem"
)

const (
	top = "."
	// totalRecord, on the first entry, is the size of all the files, for progress alone.
	totalRecord = "SBX.total"
	bufferSize  = 128 << 10
)

// Base is the name that a source has inside a destination that is a directory.
// It is "." where the contents are meant, as in "dir/.".
func Base(source string) string {
	if base := path.Base(source); base != ".." && base != "/" && source != "~" && source != "~/" {
		return base
	}
	return top
}

// CheckSource refuses what cannot be the top of a copy. A link there is followed.
func CheckSource(source string) (fs.FileInfo, error) {
	info, err := os.Stat(source)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, problem.New(problem.NotFound, "%s does not exist", absolute(source)).Next("check the path")
	case err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return nil, problem.New(problem.Conflict, "%s is neither a file nor a directory", source).Next("pipe it through `sbx exec`")
	}
	return info, Explain(err)
}

type packer struct {
	*tally
	archive *tar.Writer
	// unread is the first of the files that could not be read.
	unread error
}

// Pack writes the archive of source. Like cp, it goes on past what it may not read, and then fails.
func Pack(ctx context.Context, w io.Writer, source string) error {
	info, err := CheckSource(source)
	if err != nil {
		return err
	}
	if source, err = filepath.EvalSymlinks(source); err != nil {
		return err
	}
	return pack(ctx, w, measure(ctx, source), func(p *packer) error { return p.add(source, top, info) })
}

func pack(ctx context.Context, w io.Writer, total int64, fill func(*packer) error) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	p := &packer{tally: &tally{ctx: ctx, total: total}, archive: tar.NewWriter(buffered)}
	defer p.finish()
	if err := fill(p); err != nil {
		return err
	}
	if err := errors.Join(p.archive.Close(), buffered.Flush()); err != nil || p.unread == nil {
		return err
	}
	return problem.New(problem.Conflict, "not everything was copied: %w", p.unread).Next("%s", permissionHint)
}

func measure(ctx context.Context, source string) (total int64) {
	_ = filepath.WalkDir(source, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return ctx.Err()
	})
	return total
}

func (p *packer) header(name string, info fs.FileInfo) *tar.Header {
	header := &tar.Header{Format: tar.FormatPAX, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if name == top {
		header.PAXRecords = map[string]string{totalRecord: strconv.FormatInt(p.total, 10)}
	}
	return header
}

func (p *packer) add(file, name string, info fs.FileInfo) error {
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	header := p.header(name, info)
	switch info.Mode().Type() {
	case fs.ModeDir:
		return p.addDirectory(file, header)
	case 0:
		return p.addFile(file, header)
	case fs.ModeSymlink:
		target, err := os.Readlink(file)
		if err != nil {
			return p.passOver(name, err)
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
		return p.archive.WriteHeader(header)
	}
	p.notice("left out %s, which is a socket, a pipe or a device", file)
	return nil
}

func (p *packer) passOver(name string, err error) error {
	switch {
	case name == top:
		return Explain(err)
	case errors.Is(err, fs.ErrNotExist): // deleted meanwhile
	case p.unread == nil:
		p.unread = err
	default:
		p.notice("%v", err)
	}
	return nil
}

func (p *packer) addDirectory(dir string, header *tar.Header) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return p.passOver(header.Name, err)
	}
	header.Typeflag = tar.TypeDir
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	for _, entry := range entries {
		name := header.Name + "/" + entry.Name()
		info, err := entry.Info()
		if err == nil {
			err = p.add(filepath.Join(dir, entry.Name()), name, info)
		} else {
			err = p.passOver(name, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(file string, header *tar.Header) error {
	// It may have become a link or a pipe since it was listed.
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return p.passOver(header.Name, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := p.copy(p.archive, io.LimitReader(f, header.Size))
	if err == nil && n < header.Size {
		return problem.New(problem.Conflict, "%s got shorter while it was read", file).Next("copy it again when nothing writes to it")
	}
	return err
}
