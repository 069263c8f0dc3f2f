package drive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver/internal/store"
)

const copyChunk = 1 << 20

// MakeLayered turns a raw image that no guest is using into a layered one. After a failure it is still raw.
func (i Image) MakeLayered(ctx context.Context) error {
	if !i.IsRaw() {
		return nil
	}
	err := os.RemoveAll(i.store())
	if err == nil {
		err = i.fillStore(ctx)
	}
	if err = cmp.Or(err, durable.Sync(i.Dir)); err != nil {
		return errors.Join(err, os.RemoveAll(i.store()))
	}
	return durable.Remove(i.RawPath())
}

func (i Image) fillStore(ctx context.Context) error {
	from, err := os.Open(i.RawPath())
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := store.Build(ctx, i.store(), strings.NewReader("")); err != nil {
		return err
	}
	s, files, err := openStore(i.store(), store.OpenFiles)
	if err != nil {
		return err
	}
	defer files.Close()
	defer s.Close()
	if _, err := s.Create(store.RootIno, i.Raw, store.Attr{Mode: unix.S_IFREG | 0o600}, ""); err != nil {
		return err
	}
	if err := s.Truncate(imageIno, info.Size(), func(*store.Attr) {}); err != nil {
		return err
	}
	buffer, zeros := make([]byte, copyChunk), make([]byte, copyChunk)
	err = durable.EachExtent(from, func(offset, length int64) (err error) {
		for end := offset + length; offset < end && err == nil; offset += copyChunk {
			b := buffer[:min(copyChunk, end-offset)]
			if _, err = from.ReadAt(b, offset); err == nil && !bytes.Equal(b, zeros[:len(b)]) {
				err = s.Overwrite(imageIno, b, offset)
			}
			err = cmp.Or(err, context.Cause(ctx))
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.Settle()
}

// nextRaw is the raw form while it is being made.
func (i Image) nextRaw() string { return i.RawPath() + ".next" }

// MakeRaw turns a layered image that no guest is using into a raw one. It refuses a damaged one, whose checksums would be lost.
func (i Image) MakeRaw(ctx context.Context) error {
	if i.IsLayered() {
		next := i.nextRaw()
		defer os.Remove(next)
		if err := flatten(ctx, i.store(), next, func(err error) error { return err }); err != nil {
			return fmt.Errorf("merge the layers in %s: %w", i.Dir, err)
		}
		if err := durable.Rename(next, i.RawPath()); err != nil {
			return err
		}
	}
	if !exists(i.store()) {
		return nil
	}
	return errors.Join(os.RemoveAll(i.store()), durable.Sync(i.Dir))
}

// Salvage writes the new raw file to, with as much of the image as can be read.
func (i Image) Salvage(ctx context.Context, to string) error {
	if !i.IsLayered() {
		return durable.Copy(i.RawPath(), to)
	}
	mended := to + "." + storeDir
	defer os.RemoveAll(mended)
	if err := store.Salvage(ctx, i.store(), mended); err != nil {
		return err
	}
	lost := 0
	err := flatten(ctx, mended, to, func(err error) error {
		if !errors.Is(err, store.ErrDamaged) {
			return err
		}
		lost++
		return nil
	})
	if lost > 0 {
		progress.Notice(ctx, "%d blocks of 4 kB are damaged, and have been replaced by zeros", lost)
	}
	return err
}

// flatten leaves out a block that cannot be read, if judge gives nil for that.
func flatten(ctx context.Context, dir, path string, judge func(error) error) error {
	l, err := openLayered(dir, store.OpenFilesReadOnly)
	if err != nil {
		return err
	}
	defer l.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	buffer := make([]byte, copyChunk)
	for offset, end := int64(0), int64(0); ; {
		if offset >= end {
			if offset, err = l.store.Seek(imageIno, offset, true); errors.Is(err, unix.ENXIO) {
				return errors.Join(to.Truncate(l.size), to.Sync())
			} else if err == nil {
				end, err = l.store.Seek(imageIno, offset, false)
			}
			if err != nil {
				return err
			}
		}
		n, readErr := l.store.ReadAt(imageIno, buffer[:min(copyChunk, end-offset)], offset)
		_, err = to.WriteAt(buffer[:n], offset)
		if offset += int64(n); readErr != nil {
			offset, err = offset+store.BlockSize, cmp.Or(err, judge(readErr))
		}
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
}

// CheckLayers reads all of a layered image that has checksums. A guest may be running on it.
func (i Image) CheckLayers(ctx context.Context) error { return store.Check(ctx, i.store()) }
