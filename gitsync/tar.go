package gitsync

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"sbx/gitsync/internal/hostgit"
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
	a := archive{tar: tar.NewWriter(buffered), time: time.Now().Add(-2 * time.Second).Truncate(time.Second), buf: make([]byte, 64<<10)}
	if err := c.write(a); err != nil {
		return err
	}
	if err := a.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (c *Checkout) write(a archive) error {
	ctx, cancel := context.WithCancel(c.ctx)
	var pack string
	var packErr error
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		pack, packErr = c.pack(ctx)
	}()
	defer func() { cancel(); <-packed }()

	files, err := c.listFiles(c.tree)
	if err != nil {
		return err
	}
	sizes, err := c.writeTree(ctx, a, files)
	if err != nil {
		return err
	}
	staged, err := c.index(files, sizes, a.time)
	if err != nil {
		return err
	}
	if <-packed; packErr != nil {
		return c.unreadable(packErr)
	}
	if err := c.writeGitDir(a, pack, staged); err != nil {
		return err
	}
	for _, sub := range c.submodules {
		inner := a
		inner.prefix += sub.path + "/"
		if err := sub.write(inner); err != nil {
			return err
		}
	}
	return nil
}

// pack gives the path, without extension, of a pack of just what the refs and
// the index lead to. A copy of the source's files would carry stashes and amended commits too.
func (c *Checkout) pack(ctx context.Context) (string, error) {
	tips := slices.Collect(maps.Values(c.refs.hashes))
	if c.depth > 0 {
		shallow, err := c.cut(tips)
		if err == nil {
			err = c.view.Write("shallow", shallow)
		}
		if err != nil {
			return "", err
		}
	}
	if !c.staged.IsZero() {
		tips = append(tips, c.staged)
	}
	if len(tips) == 0 {
		return "", nil
	}
	// A link outlasts the mirror's housekeeping.
	base := filepath.Join(c.view.Dir, filepath.Base(c.store.Pack))
	link := func(extension string) bool {
		err := os.Link(c.store.Pack+extension, base+extension)
		return err == nil || errors.Is(err, fs.ErrExist)
	}
	if c.store.Pack != "" && link(".pack") && link(".idx") {
		return base, nil
	}
	var revs, name bytes.Buffer
	for _, tip := range tips {
		fmt.Fprintln(&revs, tip)
	}
	base = filepath.Join(c.view.Dir, "pack")
	// Looking for new deltas takes more time and memory than copying the bytes.
	err := c.view.Set("pack.packSizeLimit", "0").Set("pack.compression", "1").Run(ctx, &revs, &name, "pack-objects", "--quiet", "--revs", "--delta-base-offset", "--window=0", base)
	return base + "-" + string(bytes.TrimSpace(name.Bytes())), err
}

// writeTree gives the size with which each of the files was written.
func (c *Checkout) writeTree(ctx context.Context, a archive, files []file) ([]int64, error) {
	converter, err := c.newConverter(ctx, files)
	defer converter.close()
	if err != nil {
		return nil, err
	}
	large, err := c.fetchLFS(files)
	if err != nil {
		return nil, err
	}
	c.plan(converter, files, large)
	var hashes []plumbing.Hash
	for _, f := range files {
		if f.hasContent() && !f.converted {
			hashes = append(hashes, f.hash)
		}
	}
	blobs, err := c.view.Stream(ctx, hashes)
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(files))
	for i, f := range files {
		switch {
		case f.mode == filemode.Dir, f.mode == filemode.Submodule:
			err = a.dir(f.path)
		case f.mode == filemode.Symlink:
			sizes[i], err = int64(len(f.target)), a.header(tar.Header{Typeflag: tar.TypeSymlink, Name: f.path, Linkname: f.target, Mode: 0o777})
		case f.converted:
			var path string
			if path, err = converter.next(ctx); err != nil {
				return nil, c.refusedAttributes(err)
			}
			sizes[i], err = a.copy(f.path, f.permissions(), path)
		default:
			err = blobs.Next(func(h hostgit.Header, content io.Reader) (err error) {
				if path := large[f.hash]; path != "" && f.lfs {
					sizes[i], err = a.copy(f.path, f.permissions(), path)
				} else {
					sizes[i], err = h.Size, a.file(f.path, f.permissions(), h.Size, content)
				}
				return err
			})
		}
		if errors.Is(err, hostgit.ErrMissing) || errors.Is(err, io.EOF) {
			return nil, c.unreadable(fmt.Errorf("%q: %w", f.path, err))
		} else if err != nil {
			return nil, fmt.Errorf("check out %q: %w", f.path, err)
		}
	}
	return sizes, nil
}

func (f file) permissions() int64 {
	if f.mode == filemode.Executable {
		return 0o755
	}
	return 0o644
}

// index vouches, by their size and time, only for the files that were written as they are staged.
func (c *Checkout) index(written []file, sizes []int64, when time.Time) (_ []byte, err error) {
	files, at := written, map[string]int{}
	if c.staged != c.tree {
		if files, err = c.listFiles(c.staged); err != nil {
			return nil, err
		}
		for i, f := range written {
			at[f.path] = i
		}
	}
	staged := &index.Index{Version: 2}
	for i, f := range files {
		if f.mode == filemode.Dir {
			continue
		}
		if c.staged != c.tree {
			i = at[f.path]
		}
		entry := &index.Entry{Name: f.path, Hash: f.hash, Mode: f.mode}
		if i < len(written) && written[i].path == f.path && written[i].hash == f.hash {
			entry.Size, entry.ModifiedAt = uint32(sizes[i]), when
		}
		staged.Entries = append(staged.Entries, entry)
	}
	var encoded bytes.Buffer
	err = index.NewEncoder(&encoded).Encode(staged)
	return encoded.Bytes(), err
}

func (c *Checkout) writeGitDir(a archive, pack string, staged []byte) error {
	a.time = a.time.Add(time.Second)
	for _, dir := range []string{"", "/hooks", "/info", "/objects", "/objects/info", "/objects/pack", "/refs", "/refs/heads", "/refs/tags", "/refs/remotes", "/refs/remotes/origin"} {
		if err := a.dir(".git" + dir); err != nil {
			return err
		}
	}
	for _, path := range []string{pack + ".pack", pack + ".idx"} {
		if pack == "" {
			break
		}
		if _, err := a.copy(".git/objects/pack/"+filepath.Base(path), 0o444, path); err != nil {
			return err
		}
	}

	head := c.Commit
	if c.refs.branch != "" {
		head = "ref: " + heads + c.refs.branch
	}
	var originHead []byte
	if c.refs.originHead != "" {
		originHead = []byte("ref: " + tracking + c.refs.originHead + "\n")
	}
	shallow, err := os.ReadFile(filepath.Join(c.view.Dir, "shallow"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, f := range []struct {
		name    string
		content []byte
	}{
		{"HEAD", []byte(head + "\n")},
		{"config", c.config()},
		{"packed-refs", hostgit.PackedRefs(c.refs.hashes)},
		{tracking + "HEAD", originHead},
		{"shallow", shallow},
		{"index", staged},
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
	tar    *tar.Writer
	prefix string
	time   time.Time
	buf    []byte
}

func (a archive) header(h tar.Header) error {
	// GNU's format takes long names as bytes, where PAX's must be UTF-8.
	h.Name, h.ModTime, h.Format = a.prefix+h.Name, a.time, tar.FormatGNU
	return a.tar.WriteHeader(&h)
}

func (a archive) dir(name string) error {
	return a.header(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
}

func (a archive) file(name string, mode, size int64, content io.Reader) error {
	if err := a.header(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: size}); err != nil {
		return err
	}
	n, err := io.CopyBuffer(a.tar, content, a.buf)
	if err == nil && n < size {
		return io.EOF
	}
	return err
}

func (a archive) copy(name string, mode int64, path string) (size int64, _ error) {
	source, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), a.file(name, mode, info.Size(), source)
}
