package diskfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"sbx/pkg/driver/internal/store"
)

// keptChunks of a layer stay mapped in the kernel once it has read them. Each
// exec copies a few pages of the same libraries, and unmapping those again
// interrupts every CPU.
const keptChunks = 32

// A layerFile is a layer as the kernel maps it.
type layerFile struct {
	fsutil.MmapCachedFile

	mu   sync.Mutex
	kept map[uint64]bool
}

func (fs *filesystem) layer(w store.Window) *layerFile {
	fs.layersMu.Lock()
	defer fs.layersMu.Unlock()
	l := fs.layers[w.Layer]
	if l == nil {
		if fs.layers == nil {
			fs.layers = map[uint32]*layerFile{}
		}
		l = &layerFile{kept: map[uint64]bool{}}
		l.SetFD(w.FD)
		fs.layers[w.Layer] = l
	}
	return l
}

// IncRef does not charge the guest for the pages, which are the host's cache and shared with other guests.
func (l *layerFile) IncRef(r memmap.FileRange, _ uint32) {
	l.AddMapping(hostarch.AddrRange{End: hostarch.Addr(r.Length())}, r.Start)
}

func (l *layerFile) DecRef(r memmap.FileRange) {
	l.RemoveMapping(hostarch.AddrRange{End: hostarch.Addr(r.Length())}, r.Start)
}

func (l *layerFile) MapInternal(r memmap.FileRange, at hostarch.AccessType) (safemem.BlockSeq, error) {
	l.keep(hostarch.HugePageRoundDown(r.Start))
	return l.MmapCachedFile.MapInternal(r, at)
}

func (l *layerFile) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for chunk := range l.kept {
		l.DecRef(memmap.FileRange{Start: chunk, End: chunk + uint64(hostarch.PageSize)})
	}
	clear(l.kept)
}

func (l *layerFile) keep(chunk uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.kept[chunk] && len(l.kept) < keptChunks {
		l.kept[chunk] = true
		l.IncRef(memmap.FileRange{Start: chunk, End: chunk + uint64(hostarch.PageSize)}, 0)
	}
}
