package untar

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/gitindex"
)

// Extract unpacks an archive in a guest, all for one owner, who also gets dir if that is new or empty.
func Extract(dir string, archive io.Reader, uid, gid int) error {
	if !path.IsAbs(dir) {
		return problem.New(problem.Invalid, "cannot unpack into %q", dir).Next("give an absolute path")
	}
	target, err := openTarget(path.Clean(dir), uid, gid)
	if err != nil {
		return fmt.Errorf("unpack into %s: %w", dir, err)
	}
	defer target.Close()
	return Into(calls{}, int(target.Fd()), dir, archive, uid, gid, func() error { return gitindex.Restamp(dir) })
}

// Into is [Extract] for the directory dir, which is open in sys as root. restamp does what [gitindex.Restamp] does.
func Into(sys System, root int, dir string, archive io.Reader, uid, gid int, restamp func() error) error {
	isCheckout := false
	w := &Writer{cursor: cursor{sys: sys, root: root}, unmasked: 0o755}
	err := w.run(func(w *Writer) error {
		// Each read of an SSH channel may send a packet, so make them large.
		return Each(bufio.NewReaderSize(archive, 256<<10), func(h *tar.Header, content io.Reader) error {
			h.Uid, h.Gid = uid, gid
			isCheckout = isCheckout || h.Name == gitindex.Path && h.Typeflag == tar.TypeReg
			return w.Put(h, content)
		})
	})
	if err == nil && isCheckout {
		err = restamp()
	}
	if err != nil {
		return fmt.Errorf("in %s: %w", dir, err)
	}
	return nil
}

func makeTarget(dir string, uid, gid int) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeTarget(path.Dir(dir), uid, gid); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, uid, gid)
}

func openTarget(dir string, uid, gid int) (*os.File, error) {
	if err := makeTarget(dir, uid, gid); err != nil {
		return nil, err
	}
	target, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	info, err := target.Stat()
	// A shared directory such as /tmp keeps its owner.
	if names, _ := target.Readdirnames(1); err == nil && len(names) == 0 && info.Mode()&fs.ModeSticky == 0 {
		err = target.Chown(uid, gid)
	}
	if err != nil {
		target.Close()
	}
	return target, err
}
