package layer

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/untar"
	"sbx/internal/sys/payload"
)

// apply extracts one layer after another. The builder has made or cleaned each.
func apply(root string, layers io.Reader) error {
	in := bufio.NewReaderSize(layers, 256<<10)
	for {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		err := untar.Fill(root, func(w *untar.Writer) error {
			return untar.Each(in, func(h *tar.Header, content io.Reader) error { return applyEntry(w, root, h, content) })
		})
		if err != nil {
			return err
		}
	}
}

// applyEntry adds what only layers have: whiteouts, devices, attributes, and files in the place of directories.
func applyEntry(w *untar.Writer, root string, h *tar.Header, content io.Reader) error {
	h.Name = path.Join("/", h.Name)[1:]
	top, _, _ := strings.Cut(h.Name, "/")
	if isTheAgents(h.Name) || top == "" || top == "dev" || top == "proc" || top == "sys" || "/"+top == payload.Dir {
		return nil
	}
	file := filepath.Join(root, h.Name)
	if hidden, ok := strings.CutPrefix(path.Base(file), whiteoutPrefix); ok {
		return os.RemoveAll(filepath.Join(path.Dir(file), hidden))
	}
	if kind, ok := map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}[h.Typeflag]; ok {
		if err := errors.Join(os.RemoveAll(file), unix.Mknod(file, kind, int(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor))))); err != nil {
			return &os.PathError{Op: "make", Path: file, Err: err}
		}
		return errors.Join(os.Chown(file, h.Uid, h.Gid), unix.Chmod(file, uint32(h.Mode)), os.Chtimes(file, h.ModTime, h.ModTime))
	}
	err := w.Put(h, content)
	if errors.Is(err, unix.EISDIR) && os.RemoveAll(file) == nil {
		err = w.Put(h, content)
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, attributePrefix); ok && err == nil {
			_ = unix.Lsetxattr(file, name, []byte(value), 0) // the image has it even if this guest cannot
		}
	}
	return err
}
