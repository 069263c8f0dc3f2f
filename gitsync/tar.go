package gitsync

import (
	"archive/tar"
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/index"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

// WriteTar writes the working tree and .git as a tar archive, with paths
// relative to the checkout's root. Each directory comes before its content,
// and no path comes twice or leads through a link. It may be called again.
//
// The index knows no inodes, so unless whoever unpacks the archive adds them,
// as the guest agent does, the first `git status` reads every file.
func (c *Checkout) WriteTar(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	// git does not trust the index for files as new as the index itself.
	a := &archive{tar: tar.NewWriter(buffered), time: time.Now().Add(-2 * time.Second).Truncate(time.Second), buf: make([]byte, 64<<10)}
	staged, err := c.writeTree(a)
	if err != nil {
		return err
	}
	a.time = a.time.Add(time.Second)
	if err := c.writeGitDir(a, staged); err != nil {
		return err
	}
	if err := a.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (c *Checkout) writeTree(a *archive) (*index.Index, error) {
	objects := c.objects.open()
	defer objects.Close()
	staged := &index.Index{Version: 2}
	for _, f := range c.files {
		size, err := a.treeEntry(objects, f)
		if err != nil {
			return nil, fmt.Errorf("check out %q: %w", f.path, err)
		}
		if f.mode != filemode.Dir {
			staged.Entries = append(staged.Entries, &index.Entry{Name: f.path, Hash: f.hash, Mode: f.mode, Size: uint32(size), ModifiedAt: a.time})
		}
	}
	return staged, nil
}

func (c *Checkout) writeGitDir(a *archive, staged *index.Index) error {
	for _, dir := range []string{"", "/hooks", "/info", "/objects", "/objects/info", "/" + packDir, "/refs", "/refs/heads", "/refs/tags", "/refs/remotes", "/refs/remotes/origin"} {
		if err := a.dir(".git" + dir); err != nil {
			return err
		}
	}
	if c.objects.pack != "" {
		for _, name := range []string{c.objects.pack + ".pack", c.objects.pack + ".idx"} {
			if err := a.copy(".git/"+name, filepath.Join(c.objects.dir, name)); err != nil {
				return err
			}
		}
	}

	head := c.Commit
	if c.refs.branch != "" {
		head = "ref: " + heads + c.refs.branch
	}
	var originHead, shallow []byte
	if c.refs.originHead != "" {
		originHead = []byte("ref: " + tracking + c.refs.originHead + "\n")
	}
	for _, hash := range c.shallow {
		shallow = fmt.Appendln(shallow, hash)
	}
	var encoded bytes.Buffer
	if err := index.NewEncoder(&encoded).Encode(staged); err != nil {
		return err
	}
	for _, f := range []struct {
		name    string
		content []byte
	}{
		{"HEAD", []byte(head + "\n")},
		{"config", c.refs.config(c.Origin)},
		{"packed-refs", c.refs.packed()},
		{tracking + "HEAD", originHead},
		{"shallow", shallow},
		{"index", encoded.Bytes()},
	} {
		if len(f.content) == 0 {
			continue
		}
		if err := a.file(".git/"+f.name, 0o644, int64(len(f.content)), bytes.NewReader(f.content)); err != nil {
			return err
		}
	}
	return nil
}

// An archive gives its entries one time, so that make sees no file as newer than another.
type archive struct {
	tar  *tar.Writer
	time time.Time
	buf  []byte
}

func (a *archive) treeEntry(objects *filesystem.Storage, f file) (size int64, err error) {
	mode := int64(0o644)
	switch f.mode {
	case filemode.Dir, filemode.Submodule:
		return 0, a.dir(f.path)
	case filemode.Symlink:
		return int64(len(f.target)), a.header(tar.Header{Typeflag: tar.TypeSymlink, Name: f.path, Linkname: f.target, Mode: 0o777})
	case filemode.Executable:
		mode = 0o755
	}
	content, size, err := openBlob(objects, f.hash)
	if err != nil {
		return 0, err
	}
	defer content.Close()
	if !f.ends.crlf() || size > maxConverted {
		return size, a.file(f.path, mode, size, content)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return 0, err
	}
	data = f.ends.convert(data)
	return int64(len(data)), a.file(f.path, mode, int64(len(data)), bytes.NewReader(data))
}

func (a *archive) header(h tar.Header) error {
	// GNU's format takes long names as bytes, where PAX's must be UTF-8.
	h.ModTime, h.Format = a.time, tar.FormatGNU
	return a.tar.WriteHeader(&h)
}

func (a *archive) dir(name string) error {
	return a.header(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
}

func (a *archive) file(name string, mode, size int64, content io.Reader) error {
	if err := a.header(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: size}); err != nil {
		return err
	}
	_, err := io.CopyBuffer(a.tar, content, a.buf)
	return err
}

func (a *archive) copy(name, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	return a.file(name, 0o444, info.Size(), source)
}
