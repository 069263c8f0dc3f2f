package diskfs

import (
	"io"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

// A guest maps the layer files themselves, so all workspaces share one copy of
// a program in the host's page cache. A write moves a hole or a sealed block to
// the top layer, and mappings of the old place have to be dropped. A fault can
// do that only for the mapping in which it happens. That is enough until a part
// of the file is mapped twice. From then on, if a mapping can write, blocks are
// moved before they are mapped at all.
//
// The kernel does not say when mprotect makes a mapping that can write. Its
// first write fault does, and leaves the dropping to the task, which does it
// before it repeats the write.

const (
	// maxAhead blocks are moved at once for a program that goes through a file in
	// order. It is prime, so that one that skips blocks soon falls out of step.
	maxAhead = 509
	// maxSweeps is how many such passes are followed in one file.
	maxSweeps = 64
	// maxPieces of a file are mapped before all are dropped. Each is a mapping
	// on the host, which by default allows a process 65,530.
	maxPieces = 16384
)

func roundUp(off int64) int64   { return roundDown(off + store.BlockSize - 1) }
func roundDown(off int64) int64 { return off &^ (store.BlockSize - 1) }

func (f *file) ConfigureMMap(_ context.Context, opts *memmap.MMapOpts) error {
	i := f.inode()
	if !opts.Private && opts.Perms.Write {
		i.mapsMu.Lock()
		i.changeMappings(func() { i.shared = true })
		i.mapsMu.Unlock()
	}
	return vfs.GenericConfigureMMap(&f.vfsfd, i, opts)
}

// eager says that blocks have to be moved before they are mapped. It needs dataMu.
func (i *inode) eager() bool {
	return i.shared && i.writableBytes > 0 && i.mappedBytes > i.coveredBytes
}

// changeMappings drops what is mapped if change makes the file eager. It needs mapsMu.
func (i *inode) changeMappings(change func()) {
	i.dataMu.Lock()
	was := i.eager()
	change()
	i.stale = i.stale || i.eager() && !was
	i.dataMu.Unlock()
	i.dropStale()
}

// dropStale needs mapsMu.
func (i *inode) dropStale() {
	i.dataMu.RLock()
	stale := i.stale
	i.dataMu.RUnlock()
	if stale {
		i.mappings.InvalidateAll(memmap.InvalidateOpts{})
		i.dataMu.Lock()
		i.stale, i.pieces = false, 0
		i.dataMu.Unlock()
	}
}

// TaskWork runs after a fault, before the task goes back to the guest's code.
func (i *inode) TaskWork(*kernel.Task) {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	i.dropStale()
}

// AddMapping is told that a mapping is writable if mprotect could make it so.
func (i *inode) AddMapping(_ context.Context, ms memmap.MappingSpace, ar hostarch.AddrRange, off uint64, writable bool) error {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	covered := totalLength(i.mappings.AddMapping(ms, ar, off, writable))
	i.changeMappings(func() {
		i.mappedBytes, i.coveredBytes, i.pieces = i.mappedBytes+uint64(ar.Length()), i.coveredBytes+covered, 0
		if writable {
			i.writableBytes += uint64(ar.Length())
		}
	})
	return nil
}

func (i *inode) RemoveMapping(_ context.Context, ms memmap.MappingSpace, ar hostarch.AddrRange, off uint64, writable bool) {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	uncovered := totalLength(i.mappings.RemoveMapping(ms, ar, off, writable))
	i.dataMu.Lock()
	defer i.dataMu.Unlock()
	if i.mappedBytes, i.coveredBytes = i.mappedBytes-uint64(ar.Length()), i.coveredBytes-uncovered; !writable {
		return
	}
	if i.dirty {
		_ = i.stamp() // munmap cannot fail, and the first write has set the times once.
	}
	if i.writableBytes -= uint64(ar.Length()); i.writableBytes == 0 {
		i.shared, i.dirty, i.sweeps = false, false, nil
	}
}

func totalLength(ranges []memmap.MappableRange) (total uint64) {
	for _, r := range ranges {
		total += r.Length()
	}
	return total
}

// Sync is msync too.
func (f *file) Sync(ctx context.Context, _ vfs.SyncOptions) error {
	i := f.inode()
	if i.clean() {
		_ = i.stamp() // The contents matter more, and the flush reports a disk that has failed.
	}
	return i.fs.Sync(ctx)
}

// clean makes the next write through a mapping fault, and says whether there has been one.
func (i *inode) clean() bool {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	i.dataMu.Lock()
	dirty := i.dirty
	i.dirty = false
	i.dataMu.Unlock()
	if dirty {
		i.mappings.InvalidateAll(memmap.InvalidateOpts{})
	}
	return dirty
}

func (i *inode) stamp() error {
	now := i.fs.now()
	return i.fs.store.SetAttr(i.ino, func(a *store.Attr) { a.Mtime, a.Ctime = now, now })
}

func (i *inode) CopyMapping(ctx context.Context, ms memmap.MappingSpace, _, to hostarch.AddrRange, off uint64, writable bool) error {
	return i.AddMapping(ctx, ms, to, off, writable)
}

func (*inode) MayUseHugepages() bool { return false }

// InvalidateUnsavable is also what leaves nothing mapped when the top layer is sealed.
func (i *inode) InvalidateUnsavable(context.Context) error {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	i.mappings.InvalidateAll(memmap.InvalidateOpts{})
	return nil
}

// invalidate drops the mappings of the bytes [from, to), and with private even the copies made of them.
func (i *inode) invalidate(from, to int64, private bool) {
	i.mapsMu.Lock()
	defer i.mapsMu.Unlock()
	if from, to = roundDown(from), roundUp(to); from < to && !i.mappings.IsEmpty() {
		i.mappings.Invalidate(memmap.MappableRange{Start: uint64(from), End: uint64(to)}, memmap.InvalidateOpts{InvalidatePrivate: private})
	}
}

// remapAfter gives what to call once the bytes [from, to) have been written.
// Databases write to files that they map, and need not fault again if nothing moves.
func (i *inode) remapAfter(from, to int64) func() {
	i.mapsMu.Lock()
	mapped := !i.mappings.IsEmpty()
	i.mapsMu.Unlock()
	if mapped {
		w, err := i.fs.store.Window(i.ino, from, roundDown(from), roundUp(to))
		if err == nil && w.Writable && w.Start+w.Length >= to {
			return func() {}
		}
	}
	return func() { i.invalidate(from, to, false) }
}

func (i *inode) Translate(ctx context.Context, required, optional memmap.MappableRange, at hostarch.AccessType) (ts []memmap.Translation, err error) {
	i.dataMu.Lock()
	defer i.dataMu.Unlock()
	a, err := i.attr()
	if err != nil {
		return nil, &memmap.BusError{Err: err}
	}
	end := uint64(roundUp(a.Size))
	if required.Start >= end {
		return nil, &memmap.BusError{Err: io.EOF}
	}
	off, stop := int64(required.Start), int64(min(required.End, end))
	from, to := int64(optional.Start), int64(min(optional.End, end))
	perms := hostarch.ReadExecute
	if at.Write && !i.shared {
		i.shared = true
		i.stale = i.stale || i.eager()
	}
	if i.pieces > maxPieces {
		i.stale = true
	}
	if i.stale {
		if t := kernel.TaskFromContext(ctx); t != nil {
			t.RegisterWork(i)
		} else {
			go i.TaskWork(nil)
		}
	}
	if at.Write || i.eager() {
		if err := i.own(off, stop, to, at.Write); err != nil {
			return nil, &memmap.BusError{Err: i.guestError(err)}
		}
		perms.Write = at.Write
	}
	for ; off < stop; from = off {
		w, err := i.fs.store.Window(i.ino, off, from, to)
		if err != nil {
			return ts, &memmap.BusError{Err: i.guestError(err)}
		}
		off, i.pieces = w.Start+w.Length, i.pieces+1
		ts = append(ts, memmap.Translation{
			Source: memmap.MappableRange{Start: uint64(w.Start), End: uint64(off)},
			File:   i.fs.layer(w), Offset: uint64(w.Offset), Perms: perms,
		})
	}
	if required.End > end {
		return ts, &memmap.BusError{Err: io.EOF}
	}
	return ts, nil
}

// own moves the bytes [from, to) to the top layer. Where they go on from what
// was moved before, it moves up to a quarter of that again, short of limit.
func (i *inode) own(from, to, limit int64, writing bool) error {
	behind := i.sweeps[from]
	ahead := min(behind/store.BlockSize/4&^1, maxAhead-1) * store.BlockSize
	end, err := i.fs.store.Own(i.ino, from, to, min(limit, to+ahead))
	if err != nil {
		return err
	}
	if delete(i.sweeps, from); i.sweeps == nil || len(i.sweeps) >= maxSweeps {
		i.sweeps = map[int64]int64{}
	}
	i.sweeps[end] = max(i.sweeps[end], behind+end-from)
	if !writing {
		return nil
	}
	i.dirty = true
	return i.stamp()
}
