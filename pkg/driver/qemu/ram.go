package qemu

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

// The files of a memory directory.
const (
	devicesFile = "devices" // QEMU's state without the RAM
	baseFile    = "ram"     // a sparse image of RAM, which restores map and so share
	changesFile = "changes" // the pages that differ from it, of which each restore gets a copy
)

const (
	page = 4096

	// maxChanges is the most that is kept as changes. Below it a capture costs
	// only its changes; above it a new base is written, for forks to share.
	maxChanges = 16 * units.MiB
	// More than maxComparers would only wait for the host's memory.
	maxComparers = 4
)

// ram is a guest's memory: a private mapping of a base, in QEMU's process.
// The kernel knows which of its pages were written, so a capture reads only those.
type ram struct {
	size int64
	// mapped is a link to the file that QEMU maps.
	mapped string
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

	pid     int
	address int64
}

func newRAM(spec driver.Spec) (*ram, error) {
	r := &ram{
		size:      spec.Shape.MemoryBytes,
		mapped:    filepath.Join(spec.Run, "mapped"),
		reference: filepath.Join(spec.Run, "reference"),
		blank:     spec.Memory == "",
		sums:      make([]uint64, spec.Shape.MemoryBytes/page),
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

// attach finds the mapping in QEMU.
func (r *ram) attach(pid int) error {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
		if err == nil && end-start == r.size && strings.HasSuffix(line, "/"+filepath.Base(r.mapped)+"\n") {
			r.pid, r.address = pid, start
			return nil
		}
	}
	return errors.New("the guest's memory is not among QEMU's mappings")
}

func (r *ram) open(name string, flag int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/%d/%s", r.pid, name), flag, 0)
}

// load writes a capture's changes into the mapping.
func (r *ram) load(memory string) error {
	mem, err := r.open("mem", os.O_WRONLY)
	if err != nil {
		return err
	}
	defer mem.Close()
	err = readChanges(filepath.Join(memory, changesFile), r.size, func(offset int64, data []byte) error {
		_, err := mem.WriteAt(data, r.address+offset)
		return err
	})
	if errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist) {
		return unusable(err)
	}
	return err
}

// saveChanges writes the pages that differ from the reference. The guest is frozen.
func (r *ram) saveChanges(ctx context.Context, memory string) error {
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
	out, err := createChanges(filepath.Join(memory, changesFile))
	if err != nil {
		return err
	}
	// A page counts as written for as long as QEMU runs, so there may be gigabytes to compare.
	var adding sync.Mutex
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
					adding.Lock()
					defer adding.Unlock()
					return out.add(offset+int64(first)*page, now[first*page:][:count*page])
				})
			})
		})
	}
	return cmp.Or(group.Wait(), out.close())
}

func sumPages(sums []uint64, data []byte) {
	for i := range len(data) / page {
		sums[i] = xxhash.Sum64(data[i*page:][:page])
	}
}

// read prefers process_vm_readv, which copies once where mem copies twice, but which some containers forbid.
func (r *ram) read(mem *os.File, into []byte, offset int64) error {
	local := []unix.Iovec{{Base: &into[0], Len: uint64(len(into))}}
	remote := []unix.RemoteIovec{{Base: uintptr(r.address + offset), Len: len(into)}}
	if n, err := unix.ProcessVMReadv(r.pid, local, remote, 0); err == nil && n == len(into) {
		return nil
	}
	_, err := mem.ReadAt(into, r.address+offset)
	return err
}

// eachWritten visits the pages that the mapping has its own copy of, in runs of at most maxRun bytes.
// Callers that have the same next share the work.
func (r *ram) eachWritten(next *atomic.Int64, visit func(offset int64, length int) error) error {
	// Documentation/admin-guide/mm/pagemap.rst
	const present, swapped, fromFile = 1 << 63, 1 << 62, 1 << 61
	pagemap, err := r.open("pagemap", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer pagemap.Close()
	const part = 64 * units.MiB
	entries := make([]byte, 8*part/page)
	for offset := next.Add(part) - part; offset < r.size; offset = next.Add(part) - part {
		pages := int(min(part, r.size-offset) / page)
		if _, err := pagemap.ReadAt(entries[:8*pages], (r.address+offset)/page*8); err != nil {
			return err
		}
		written := func(i int) bool {
			entry := binary.NativeEndian.Uint64(entries[8*i:])
			return entry&(present|swapped) != 0 && entry&fromFile == 0
		}
		err := eachRun(pages, written, func(first, count int) error { return visit(offset+int64(first)*page, count*page) })
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRun visits the runs of wanted pages among n, cut to maxRun bytes.
func eachRun(n int, wanted func(int) bool, visit func(first, count int) error) error {
	for first := 0; first < n; {
		count := 0
		for first+count < n && count < maxRun/page && wanted(first+count) {
			count++
		}
		if count > 0 {
			if err := visit(first, count); err != nil {
				return err
			}
		}
		first += max(count, 1)
	}
	return nil
}

// finish completes a memory directory after saveChanges. The guest may be running.
func (r *ram) finish(ctx context.Context, memory string) error {
	base, changes := filepath.Join(memory, baseFile), filepath.Join(memory, changesFile)
	info, err := os.Stat(changes)
	if err != nil {
		return err
	}
	if info.Size() <= maxChanges && !r.blank {
		err = durable.Share(r.reference, base)
	} else {
		err = r.rebase(ctx, base, changes)
	}
	if err != nil {
		return err
	}
	if err := durable.Sync(changes, filepath.Join(memory, devicesFile)); err != nil {
		return err
	}
	known := filesum.Sums{}
	if r.checksum != nil {
		known[baseFile] = *r.checksum
	}
	sums, err := filesum.Write(ctx, memory, known)
	if sum, ok := sums[baseFile]; ok {
		r.checksum = &sum
	}
	return err
}

// check comes before a capture, which would otherwise pass damage on.
func (r *ram) check(ctx context.Context) error {
	return microvm.CheckImage(ctx, r.reference, r.checksum)
}

// rebase folds the changes into a new base, which becomes the reference.
func (r *ram) rebase(ctx context.Context, base, changes string) (err error) {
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
	err = readChanges(changes, r.size, func(offset int64, data []byte) error {
		sumPages(r.sums[offset/page:], data)
		_, err := f.WriteAt(data, offset)
		return errors.Join(err, ctx.Err())
	})
	if err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	none, err := createChanges(changes)
	if err != nil {
		return err
	}
	if err := none.close(); err != nil {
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
