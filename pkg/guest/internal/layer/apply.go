package layer

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/payload"
)

// apply extracts one layer after another. The builder has made or cleaned each.
func apply(root string, layers io.Reader) error {
	in := bufio.NewReaderSize(layers, 256<<10)
	for {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		if err := applyOne(root, tar.NewReader(in)); err != nil {
			return err
		}
	}
}

func applyOne(root string, in *tar.Reader) error {
	// Filling a directory changes its time, so that is set last.
	var dirs []*tar.Header
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		name := path.Join("/", h.Name)[1:]
		top, _, _ := strings.Cut(name, "/")
		if isTheAgents(name) || name == "" || top == "dev" || top == "proc" || top == "sys" || "/"+top == payload.Dir {
			continue
		}
		if hidden, ok := strings.CutPrefix(path.Base(name), whiteoutPrefix); ok {
			err = os.RemoveAll(filepath.Join(root, path.Dir(name), hidden))
		} else {
			err = extract(root, filepath.Join(root, name), h, in)
		}
		if err != nil {
			return fmt.Errorf("write /%s: %w", name, err)
		}
		if h.Typeflag == tar.TypeDir {
			dirs = append(dirs, h)
		}
	}
	for _, h := range dirs {
		_ = setTime(filepath.Join(root, h.Name), h) // a later entry may have replaced it
	}
	return nil
}

func extract(root, file string, h *tar.Header, content io.Reader) error {
	old, err := os.Lstat(file)
	switch {
	case err != nil:
		err = os.MkdirAll(filepath.Dir(file), 0o755)
	case !old.IsDir() || h.Typeflag != tar.TypeDir:
		err = os.RemoveAll(file)
	}
	if err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeLink:
		return os.Link(filepath.Join(root, h.Linkname), file)
	case tar.TypeDir:
		err = os.MkdirAll(file, 0o700)
	case tar.TypeSymlink:
		err = os.Symlink(h.Linkname, file)
	case tar.TypeReg:
		err = writeFile(file, content)
	default:
		kind := map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}[h.Typeflag]
		err = unix.Mknod(file, kind, int(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor))))
	}
	if err != nil {
		return err
	}
	// A new owner takes away the setuid bit and the capabilities, so it comes first.
	if err := os.Lchown(file, h.Uid, h.Gid); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(file, uint32(h.Mode)); err != nil {
			return err
		}
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, attributePrefix); ok {
			_ = unix.Lsetxattr(file, name, []byte(value), 0) // the image has it even if this guest cannot
		}
	}
	return setTime(file, h)
}

func writeFile(file string, content io.Reader) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

func setTime(file string, h *tar.Header) error {
	t := unix.NsecToTimespec(h.ModTime.UnixNano())
	return unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
