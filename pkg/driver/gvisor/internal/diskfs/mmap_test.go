package diskfs

import (
	"bytes"
	gocontext "context"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
	"sbx/pkg/driver/internal/store"
)

const page = store.BlockSize

// A mapping is an address space with one shared mapping in it, in which each
// address is the file's offset. Like the kernel's, it keeps a translation until
// it is told to drop it.
type mapping struct {
	fd       *vfs.FileDescription
	inode    *inode
	from, to int
	faults   int

	mu    sync.Mutex
	pages map[int]*memmap.Translation
}

func (m *mapping) fields() saved.Fields { return saved.Fields{&m.fd, &m.inode, &m.from, &m.to} }

func (*mapping) StateTypeName() string                              { return "diskfs.mapping" }
func (*mapping) StateFields() []string                              { return new(mapping).fields().Names() }
func (m *mapping) StateSave(to state.Sink)                          { m.fields().Save(to) }
func (m *mapping) StateLoad(_ gocontext.Context, from state.Source) { m.fields().Load(from) }

func (m *mapping) addresses() hostarch.AddrRange {
	return hostarch.AddrRange{Start: hostarch.Addr(m.from), End: hostarch.Addr(m.to)}
}

// mmap makes a mapping that can be written to whatever perms says, as after an mprotect.
func (g *guest) mmap(fd *vfs.FileDescription, from, to int, perms hostarch.AccessType) *mapping {
	opts := memmap.MMapOpts{Offset: uint64(from), Length: uint64(to - from), Perms: perms, MaxPerms: hostarch.AnyAccess}
	must(g.t, fd.ConfigureMMap(g, &opts))
	m := &mapping{fd: fd, inode: opts.Mappable.(*inode), from: from, to: to}
	must(g.t, m.inode.AddMapping(g, m, m.addresses(), opts.Offset, true))
	g.mappings = append(g.mappings, m)
	return m
}

func (g *guest) munmap(m *mapping) {
	m.inode.RemoveMapping(g, m, m.addresses(), uint64(m.from), true)
	m.fd.DecRef(g)
	g.mappings = slices.DeleteFunc(g.mappings, func(other *mapping) bool { return other == m })
}

func (m *mapping) Invalidate(ar hostarch.AddrRange, _ memmap.InvalidateOpts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for off := range m.pages {
		if ar.Contains(hostarch.Addr(off)) {
			delete(m.pages, off)
		}
	}
}

// translation gives what the page at off is mapped to, or nil after a fault.
func (m *mapping) translation(g *guest, off int, at hostarch.AccessType) (*memmap.Translation, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.pages[off]
	if old != nil && old.Perms.SupersetOf(at) {
		return old, nil
	}
	// The kernel offers all of the gap, or all of the translation that is to be replaced.
	from, to := off, off+page
	if len(m.pages) == 0 {
		from, to, m.pages = m.from, m.to, map[int]*memmap.Translation{}
	}
	for from > m.from && m.pages[from-page] == old {
		from -= page
	}
	for to < m.to && m.pages[to] == old {
		to += page
	}
	required, optional := memmap.MappableRange{Start: uint64(off), End: uint64(off + page)}, memmap.MappableRange{Start: uint64(from), End: uint64(to)}
	ts, err := m.inode.Translate(g, required, optional, at)
	must(g.t, memmap.CheckTranslateResult(required, optional, at, ts, err))
	for _, t := range ts {
		for off := t.Source.Start; off < t.Source.End; off += page {
			m.pages[int(off)] = &t
		}
	}
	m.faults++
	return nil, err
}

// access reads or writes b, which lies within one page.
func (m *mapping) access(g *guest, b []byte, off int, at hostarch.AccessType) error {
	for {
		t, err := m.translation(g, off&^(page-1), at)
		if err != nil {
			return err
		}
		if t == nil {
			m.inode.TaskWork(nil)
			continue
		}
		fd, err := t.File.DataFD(t.FileRange())
		must(g.t, err)
		transfer := unix.Pread
		if at.Write {
			transfer = unix.Pwrite
		}
		return second(transfer(fd, b, int64(t.Offset-t.Source.Start)+int64(off)))
	}
}

func (m *mapping) touch(g *guest, stride int, at hostarch.AccessType) {
	g.t.Helper()
	for off := m.from; off < m.to; off += stride {
		must(g.t, m.access(g, []byte{1}, off, at))
	}
}

func (g *guest) hostBytes() (total int) {
	layers, err := filepath.Glob(filepath.Join(g.dir, "*.layer"))
	must(g.t, err)
	for _, path := range layers {
		var st unix.Stat_t
		must(g.t, unix.Stat(path, &st))
		total += int(st.Blocks) * 512
	}
	return total
}

func TestASparseWriteThroughAMappingTakesOnePage(t *testing.T) {
	const size, writes = 16 << 20, 256
	for name, c := range map[string]struct {
		sealed   bool
		mappings int
	}{"holes": {false, 1}, "holes that are mapped twice": {false, 2}, "sealed blocks": {true, 1}} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			fd := g.create("file", size)
			if c.sealed {
				must(t, g.write(fd, make([]byte, size), 0))
				g.snapshot()
			}
			for range c.mappings {
				g.mmap(fd, 0, size, hostarch.ReadWrite)
			}
			before := g.hostBytes()
			g.mappings[0].touch(g, size/writes, hostarch.Write)
			if blocks := g.stat("file").Blocks; !c.sealed && blocks*512 != writes*page {
				t.Errorf("%d writes gave the file %d bytes", writes, blocks*512)
			}
			// The rest is the journal.
			if took := g.hostBytes() - before; took > writes*page*5/4 {
				t.Errorf("%d writes took %d bytes of the host", writes, took)
			}
		})
	}
}

func TestWritingInOrderFaultsSeldomAndOvershootsLittle(t *testing.T) {
	const size, written = 48 << 20, 16 << 20
	g := newGuest(t)
	m := g.mmap(g.create("file", size), 0, size, hostarch.ReadWrite)
	// Two threads have half of it each.
	for off := 0; off < written/2; off += page {
		must(t, m.access(g, []byte{1}, off, hostarch.Write), m.access(g, []byte{1}, size/2+off, hostarch.Write))
	}
	if took := g.stat("file").Blocks * 512; m.faults > written/page/32 || took > written*5/4 {
		t.Errorf("%d pages took %d faults and %d bytes", written/page, m.faults, took)
	}
	// Going on with gaps is no longer writing in order.
	before := g.stat("file").Blocks * 512
	for off := written / 2; off < size/2; off += 16 * page {
		must(t, m.access(g, []byte{1}, off, hostarch.Write))
	}
	if took := g.stat("file").Blocks*512 - before; took > 2*maxAhead*page {
		t.Errorf("sparse writes after those took %d bytes", took)
	}
}

func TestReadingThroughAWritableMappingTakesNothing(t *testing.T) {
	const size = 4 << 20
	g := newGuest(t)
	fd := g.create("file", size)
	must(t, g.write(fd, bytes.Repeat([]byte{1}, size/2), 0))
	g.snapshot()
	// Mappings of different parts are as good as one.
	first, rest := g.mmap(fd, 0, page, hostarch.ReadWrite), g.mmap(fd, page, size, hostarch.ReadWrite)
	first.touch(g, page, hostarch.Write)
	before := g.hostBytes()
	if rest.touch(g, page, hostarch.Read); g.hostBytes() != before || g.stat("file").Blocks*512 != size/2 {
		t.Errorf("reading took %d bytes, and the file has %d blocks", g.hostBytes()-before, g.stat("file").Blocks)
	}
}

func TestAFullDiskFailsOnlyTheWritesThatNeedRoom(t *testing.T) {
	g := newGuest(t)
	m := g.mmap(g.create("file", 2*diskBytes), 0, 2*diskBytes, hostarch.ReadWrite)
	must(t, g.create("filler", 0).Allocate(g, 0, 0, diskBytes-1<<20))
	off := 0
	for m.access(g, []byte{1}, off, hostarch.Write) == nil {
		off += page
	}
	if left := diskBytes - g.used(); off < 1<<20-8*page || left >= page {
		t.Errorf("a write failed at %d with %d bytes left", off, left)
	}
	must(t, m.access(g, []byte{1}, off, hostarch.Read), m.access(g, []byte{1}, 0, hostarch.Write))
}

func TestAFileInManyPiecesIsNotMappedAllAtOnce(t *testing.T) {
	const pieces = maxPieces + 100
	g := newGuest(t)
	m := g.mmap(g.create("file", pieces*page), 0, pieces*page, hostarch.Read)
	m.pages = map[int]*memmap.Translation{0: {}}
	for off := uint64(0); off < pieces*page; off += page {
		one := memmap.MappableRange{Start: off, End: off + page}
		must(t, second(m.inode.Translate(g, one, one, hostarch.Read)))
	}
	if m.inode.TaskWork(nil); len(m.pages) > 0 {
		t.Error("the first piece is still mapped")
	}
}
