package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"sbx/pkg/driver/internal/microvm"
)

func (*qemu) CheckDisk(ctx context.Context, dir string) error {
	if microvm.IsVolume(dir) {
		return microvm.CheckVolume(dir)
	}
	err := checkChain(ctx, dir)
	if err != nil && ctx.Err() == nil {
		// A running guest may have merged or swept the layers that were being read.
		err = checkChain(ctx, dir)
	}
	return err
}

func checkChain(ctx context.Context, dir string) error {
	c, err := readWholeChain(dir)
	if err != nil {
		return err
	}
	found := []error{microvm.CheckExt4(c.path(0)), microvm.CheckSums(ctx, c.path(0), nil)}
	if !isLayeredVolume(dir) {
		found = append(found, microvm.CheckImages(ctx, dir))
	}
	for _, l := range c.layers[1:] {
		found = append(found, checkLength(ctx, c.path(l)))
	}
	// What is hidden is never read, and may have been given back to the host.
	err = c.eachHidden(ctx, func(l layer, hidden []int64) error {
		found = append(found, microvm.CheckSums(ctx, c.path(l), func(offset int64) bool {
			_, isHidden := slices.BinarySearch(hidden, offset)
			return !isHidden
		}))
		return nil
	})
	return microvm.Worst(append(found, err)...)
}

// checkLength needs no checksums.
func checkLength(ctx context.Context, path string) error {
	o, err := openOverlay(path)
	if err != nil {
		return err
	}
	defer o.Close()
	last := int64(-1)
	err = o.each(ctx, func(_, stored int64) error {
		last = max(last, stored)
		return nil
	})
	// The length is taken afterwards, since the top layer may be growing.
	length, seekErr := o.Seek(0, io.SeekEnd)
	if err = errors.Join(err, seekErr); err == nil && last >= length {
		return fmt.Errorf("%s is cut short: it has %d bytes, and data at byte %d", path, length, last)
	}
	return err
}

// checkTables compares an overlay's header and tables with their checksums.
func checkTables(ctx context.Context, path string) error {
	o, err := openOverlay(path)
	if err != nil {
		return err
	}
	defer o.Close()
	tables, err := o.tables()
	if err != nil {
		return err
	}
	offsets := append(slices.DeleteFunc(tables, func(at int64) bool { return at == 0 }), 0)
	for at := o.l1At; at < o.l1At+8*o.l1Count; at += cluster {
		offsets = append(offsets, at)
	}
	return microvm.CheckChunks(ctx, path, offsets)
}
