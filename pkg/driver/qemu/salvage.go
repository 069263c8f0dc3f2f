package qemu

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

// An overlay is an open qcow2 layer. sbx reads them itself only to check, sweep and salvage a disk.
type overlay struct {
	*os.File
	size    int64
	l1At    int64
	l1Count int64
	belowAt int64
}

// openOverlay refuses features that sbx never asks for. With one of them, an
// imported layer could have QEMU open a file of the host as its data.
func openOverlay(path string) (*overlay, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	const dirtyOrCorrupt = 3
	be, h := binary.BigEndian, make([]byte, 80)
	_, err = f.ReadAt(h, 0)
	o := &overlay{f, int64(be.Uint64(h[24:])), int64(be.Uint64(h[40:])), int64(be.Uint32(h[36:])), int64(be.Uint64(h[8:]))}
	if err != nil || string(h[:8]) != "QFI\xfb\x00\x00\x00\x03" || be.Uint32(h[20:]) != clusterBits ||
		be.Uint32(h[32:]) != 0 || be.Uint64(h[72:])&^dirtyOrCorrupt != 0 || o.l1Count > 1<<20 {
		f.Close()
		return nil, problem.New(problem.Conflict, "%s is damaged, or is not a layer that sbx wrote", path).Next("`sbx doctor --state` says what can be saved")
	}
	return o, nil
}

// below names the layer that this one was laid on, or was last merged down to.
func (o *overlay) below() string {
	name := make([]byte, len(layer(0).file()))
	n, _ := o.ReadAt(name, o.belowAt) // A name that cannot be read is that of no layer.
	return string(name[:n])
}

// offsetBits of an entry in a table are a place in the file.
const offsetBits = 0x00fffffffffffe00

// tables gives the place of each table of clusters, or 0 for one that is not there.
func (o *overlay) tables() ([]int64, error) {
	l1 := make([]byte, 8*o.l1Count)
	if _, err := o.ReadAt(l1, o.l1At); err != nil {
		return nil, fmt.Errorf("%s is cut short: %w", o.Name(), err)
	}
	tables := make([]int64, o.l1Count)
	for i := range tables {
		tables[i] = int64(binary.BigEndian.Uint64(l1[8*i:]) & offsetBits)
	}
	return tables, nil
}

// each visits the clusters that the layer has: where the guest sees each, and
// where it is in the file, or 0 for one of zeros. It goes on after an error.
func (o *overlay) each(ctx context.Context, visit func(seen, stored int64) error) (first error) {
	const zeros, perTable = 1, cluster / 8
	be, l2 := binary.BigEndian, make([]byte, cluster)
	tables, err := o.tables()
	if err != nil {
		return err
	}
	for i, table := range tables {
		if table == 0 || ctx.Err() != nil {
			continue
		}
		if _, err := o.ReadAt(l2, table); err != nil {
			first = cmp.Or(first, fmt.Errorf("%s is cut short: %w", o.Name(), err))
			continue
		}
		for j := range int64(perTable) {
			entry, seen := be.Uint64(l2[8*j:]), (int64(i)*perTable+j)*cluster
			if entry&zeros != 0 {
				first = cmp.Or(first, visit(seen, 0))
			} else if entry&offsetBits != 0 {
				first = cmp.Or(first, visit(seen, int64(entry&offsetBits)))
			}
		}
	}
	return cmp.Or(context.Cause(ctx), first)
}

func (q *qemu) Salvage(ctx context.Context, disk, dst string) (string, error) {
	if microvm.IsVolume(disk) {
		return "", q.CloneVolume(ctx, disk, dst)
	}
	c, err := readChain(disk)
	if err != nil {
		return "", fmt.Errorf("%w: %w", driver.ErrOtherDriver, err)
	}
	subdir := microvm.UpperDir
	if isLayeredVolume(disk) {
		subdir = ""
	}
	return subdir, microvm.FillVolume(dst, func(file string) error {
		return c.flatten(ctx, file, func(err error) error {
			if errors.Is(err, syscall.ENOSPC) || ctx.Err() != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			progress.Notice(ctx, "some of the disk is lost: %v", err)
			return nil
		})
	})
}

// flatten writes the new raw file that has what the guest sees. It goes on after a layer's error if judge gives nil.
func (c *chain) flatten(ctx context.Context, file string, judge func(error) error) error {
	if err := durable.Copy(c.path(0), file); err != nil {
		return err
	}
	flat, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer flat.Close()
	for _, l := range c.layers[1:] {
		if err := layOver(ctx, flat, c.path(l)); err != nil {
			if err := judge(err); err != nil {
				return err
			}
		}
	}
	return nil
}

func layOver(ctx context.Context, flat *os.File, path string) error {
	o, err := openOverlay(path)
	if err != nil {
		return err
	}
	defer o.Close()
	if err := flat.Truncate(o.size); err != nil { // a disk only ever grows
		return err
	}
	data := make([]byte, cluster)
	return o.each(ctx, func(seen, stored int64) error {
		clear(data)
		if stored == 0 && unix.Fallocate(int(flat.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, seen, cluster) == nil {
			return nil
		}
		if stored != 0 {
			if n, err := o.ReadAt(data, stored); n == 0 {
				return fmt.Errorf("%s is cut short: %w", path, err)
			}
		}
		_, err := flat.WriteAt(data, seen)
		return err
	})
}
