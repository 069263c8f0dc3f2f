package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Share gives dst the contents of the immutable file src: by a hard link, or
// by a copy where the two are on different file systems. The caller syncs the
// directory of dst.
func Share(src, dst string) error {
	err := os.Link(src, dst)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EMLINK) {
		if err := Copy(src, dst); err != nil {
			return err
		}
		return Sync(dst)
	}
	return err
}

// ShareDir makes the directory dst, shares each file of src into it, and syncs it.
func ShareDir(src, dst string) error {
	entries, err := os.ReadDir(src)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	for _, e := range entries {
		share := Share
		if e.IsDir() {
			share = ShareDir
		}
		if err := share(filepath.Join(src, e.Name()), filepath.Join(dst, e.Name())); err != nil {
			return err
		}
	}
	return Sync(dst)
}

// Copy makes the new file dst from src, by reflink where the file system has
// them and otherwise keeping the holes. It does not sync, so that a caller can
// do that after it has let a frozen guest go on.
func Copy(src, dst string) (err error) {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, out.Close()); err != nil {
			os.Remove(dst)
		}
	}()
	if reflink(out, in) {
		return nil
	}
	if err := out.Truncate(info.Size()); err != nil {
		return err
	}
	return CopyData(out, in)
}

// CopyData writes all of src but its holes to the same offsets of dst.
func CopyData(dst, src *os.File) error {
	return EachExtent(src, func(offset, length int64) error {
		if _, err := src.Seek(offset, io.SeekStart); err != nil {
			return err
		}
		if _, err := dst.Seek(offset, io.SeekStart); err != nil {
			return err
		}
		_, err := io.CopyN(dst, src, length)
		return err
	})
}

// EachExtent visits the parts of f that are not holes. It moves the file offset.
func EachExtent(f *os.File, visit func(offset, length int64) error) error {
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := visit(start, end-start); err != nil {
			return err
		}
	}
}

// HasReflinks reports whether [Copy] within the file system of dir takes no room.
func HasReflinks(dir string) bool {
	var pair [2]*os.File
	for i := range pair {
		f, err := os.CreateTemp(dir, "reflink-")
		if err != nil {
			return false
		}
		defer f.Close()
		os.Remove(f.Name())
		pair[i] = f
	}
	return reflink(pair[0], pair[1])
}
