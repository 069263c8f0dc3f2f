package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

// A memory directory has these, and layers with the pages that differ from the base. Each restore gets a copy of those.
const (
	devicesFile = "devices" // QEMU's state without the RAM
	baseFile    = "ram"     // a sparse image of RAM, which restores map and so share
)

const (
	page = memlayer.PageSize

	// More than maxComparers would only wait for the host's memory.
	maxComparers = 4
)

// ram saves and restores a guest's memory.
type ram struct {
	mapping
	// reference is a link to the newest base. A page that was never written is
	// the same there as in mapped, because each base is the last one with written pages laid over it.
	reference string
	// checksum is that of the reference, if it is known.
	checksum *filesum.Sum
	// blank says that the reference is the empty file of a boot.
	blank bool
	// sums are hashes of the reference's pages, or 0 where unknown. A new base
	// is not in the host's cache, so reading it back would prolong the freeze.
	sums []uint64

	tracker *memlayer.Tracker
	stack   *memlayer.Stack
}

func newRAM(spec driver.Spec) (r *ram, err error) {
	r = &ram{
		mapping:   mapping{size: spec.Shape.MemoryBytes, mapped: filepath.Join(spec.Run, "mapped")},
		tracker:   memlayer.NewTracker(),
		reference: filepath.Join(spec.Run, "reference"),
		blank:     spec.Memory == "",
		sums:      make([]uint64, spec.Shape.MemoryBytes/page),
	}
	if r.stack, err = memlayer.NewStack(filepath.Join(spec.Run, "layers")); err != nil {
		return nil, err
	}
	if r.blank {
		if err := errors.Join(os.WriteFile(r.mapped, nil, 0o600), os.Truncate(r.mapped, r.size)); err != nil {
			return nil, err
		}
	} else {
		base := filepath.Join(spec.Memory, baseFile)
		info, err := os.Stat(base)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, unusable(err)
		case err != nil:
			return nil, err
		case info.Size() != r.size:
			return nil, unusable(fmt.Errorf("its image has %d bytes instead of %d", info.Size(), r.size))
		}
		if err := durable.Share(base, r.mapped); err != nil {
			return nil, err
		}
		r.checksum = microvm.ImageSum(spec.Memory, baseFile)
	}
	return r, durable.Share(r.mapped, r.reference)
}

// load writes the pages of a capture that differ from its base into the mapping.
func (r *ram) load(memory string) error {
	mem, err := r.open("mem", os.O_WRONLY)
	if err != nil {
		return err
	}
	defer mem.Close()
	write := func(offset int64, data []byte) error {
		if offset > r.size-int64(len(data)) {
			return fmt.Errorf("%w: a run lies outside the RAM", errDamaged)
		}
		_, err := mem.WriteAt(data, r.address+offset)
		return err
	}
	if err = readChanges(filepath.Join(memory, changesFile), write); errors.Is(err, fs.ErrNotExist) {
		err = r.loadLayers(memory, write)
	}
	if errors.Is(err, errDamaged) || errors.Is(err, filesum.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return unusable(err)
	}
	return err
}

func (r *ram) loadLayers(memory string, write func(offset int64, data []byte) error) error {
	sums, err := filesum.Read(memory)
	if err != nil {
		return err
	}
	saved, err := r.stack.Restore(memory, sums, r.size)
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.Each(func(first uint64, data []byte) error {
		r.tracker.Restored(first, data)
		return write(int64(first)*page, data)
	})
}

// A capture is a memory directory in the making.
type capture struct {
	dir   string
	layer *os.File
	pages *memlayer.Writer
}

// begin makes a memory directory, while the guest runs. The caller closes its layer.
func (r *ram) begin(ctx context.Context, memory string) (capture, error) {
	if err := errors.Join(os.Mkdir(memory, 0o700), microvm.CheckImage(ctx, r.reference, r.checksum)); err != nil {
		return capture{}, err
	}
	layer, number, err := r.stack.Begin(ctx, memory)
	if err != nil {
		return capture{}, err
	}
	return capture{memory, layer, r.tracker.Begin(number, layer)}, nil
}

// saveChanges adds the pages that differ from the reference. The guest is frozen.
func (r *ram) saveChanges(ctx context.Context, c capture) error {
	mem, err := r.open("mem", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer mem.Close()
	reference, err := os.Open(r.reference)
	if err != nil {
		return err
	}
	defer reference.Close()
	// A page counts as written for as long as QEMU runs, so there may be gigabytes to compare.
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.NumCPU(), maxComparers) {
		group.Go(func() error {
			now, before := make([]byte, maxRun), make([]byte, maxRun)
			return r.eachWritten(&next, func(offset int64, length int) error {
				sums := r.sums[offset/page:][:length/page]
				if slices.Contains(sums, 0) {
					if _, err := reference.ReadAt(before[:length], offset); err != nil {
						return err
					}
					sumPages(sums, before[:length])
				}
				if err := cmp.Or(r.read(mem, now[:length], offset), ctx.Err()); err != nil {
					return err
				}
				differs := func(i int) bool { return xxhash.Sum64(now[i*page:][:page]) != sums[i] }
				return eachRun(length/page, differs, func(first, count int) error {
					return c.pages.Add(uint64(offset/page)+uint64(first), now[first*page:][:count*page])
				})
			})
		})
	}
	return group.Wait()
}

func sumPages(sums []uint64, data []byte) {
	for i := range len(data) / page {
		sums[i] = xxhash.Sum64(data[i*page:][:page])
	}
}

// finish completes a memory directory after saveChanges. The guest may be running.
func (r *ram) finish(ctx context.Context, c capture) error {
	base, changes := filepath.Join(c.dir, baseFile), c.pages.Finish()
	var stored syscall.Stat_t
	err := syscall.Stat(r.reference, &stored)
	switch {
	case err != nil:
	case r.blank || microvm.OutgrowsImage(changes.Bytes(), stored.Blocks*512):
		err, changes = r.rebase(ctx, c.dir, changes), nil
	default:
		err = durable.Share(r.reference, base)
	}
	if err := errors.Join(err, durable.Sync(filepath.Join(c.dir, devicesFile))); err != nil {
		return err
	}
	known := filesum.Sums{}
	if r.checksum != nil {
		known[baseFile] = *r.checksum
	}
	sums, err := r.stack.Push(ctx, c.dir, changes, known)
	if sum, ok := sums[baseFile]; ok {
		r.checksum = &sum
	}
	return err
}

// rebase folds the changes into a new base, which becomes the reference.
func (r *ram) rebase(ctx context.Context, memory string, changes memlayer.Index) (err error) {
	base := filepath.Join(memory, baseFile)
	r.tracker = memlayer.NewTracker()
	defer func() {
		if err != nil {
			clear(r.sums) // Some are of a base that never became the reference.
		}
	}()
	if err := durable.Copy(r.reference, base); err != nil {
		return err
	}
	f, err := os.OpenFile(base, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	err = r.stack.Drain(memory, changes, func(first uint64, data []byte) error {
		sumPages(r.sums[first:], data)
		_, err := f.WriteAt(data, int64(first)*page)
		return errors.Join(err, ctx.Err())
	})
	if err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	next := r.reference + ".next"
	if err := durable.Share(base, next); err != nil {
		return err
	}
	if err := os.Rename(next, r.reference); err != nil {
		return errors.Join(err, os.Remove(next))
	}
	r.blank, r.checksum = false, nil
	return nil
}
