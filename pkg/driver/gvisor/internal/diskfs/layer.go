package diskfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"sbx/pkg/driver/gvisor/internal/store"
)

// keptChunks of a layer stay mapped in the kernel once it has read them. Each
// exec copies a few pages of the same libraries, and unmapping those again
// interrupts every CPU.
const keptChunks = 32

// A layerFile is a layer as the kernel maps it.
type layerFile struct {
	memmap.DefaultMemoryType
	memmap.NoBufferedIOFallback
	fd     int
	mapper *fsutil.HostFileMapper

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
		l = &layerFile{fd: w.FD, mapper: fsutil.NewHostFileMapper(), kept: map[uint64]bool{}}
		fs.layers[w.Layer] = l
	}
	return l
}

func (l *layerFile) IncRef(r memmap.FileRange, _ uint32)  { l.mapper.IncRefOn(memmap.MappableRange(r)) }
func (l *layerFile) DecRef(r memmap.FileRange)            { l.mapper.DecRefOn(memmap.MappableRange(r)) }
func (l *layerFile) FD() int                              { return l.fd }
func (l *layerFile) DataFD(memmap.FileRange) (int, error) { return l.fd, nil }

func (l *layerFile) MapInternal(r memmap.FileRange, at hostarch.AccessType) (safemem.BlockSeq, error) {
	l.keep(hostarch.HugePageRoundDown(r.Start))
	return l.mapper.MapInternal(r, l.fd, at.Write)
}

func (l *layerFile) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for chunk := range l.kept {
		l.mapper.DecRefOn(memmap.MappableRange{Start: chunk, End: chunk + hostarch.PageSize})
	}
	clear(l.kept)
}

func (l *layerFile) keep(chunk uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.kept[chunk] && len(l.kept) < keptChunks {
		l.kept[chunk] = true
		l.mapper.IncRefOn(memmap.MappableRange{Start: chunk, End: chunk + hostarch.PageSize})
	}
}
