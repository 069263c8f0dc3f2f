package sentry

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"

	"sbx/pkg/driver/internal/memlayer"
)

// transferBytes is the most that one transfer moves. A thread that needs a page waits for the transfer that has it.
const transferBytes = 1 << 20

// pageStream is what the kernel takes for its file of pages, to read or to write. It disregards
// the places in that file, and gives each run to transfer with its place in the guest's memory.
type pageStream struct {
	parallel  int
	transfer  func(page uint64, data []byte) error
	done      chan stateio.Completion
	jobs      chan func()
	workers   sync.WaitGroup
	hasMemory bool
}

func newPageStream(threads int, transfer func(page uint64, data []byte) error) *pageStream {
	// With twice as many jobs as threads, none of them waits for the kernel to send the next.
	p := &pageStream{parallel: 2 * threads, transfer: transfer}
	p.done, p.jobs = make(chan stateio.Completion, p.parallel), make(chan func(), p.parallel)
	for range threads {
		p.workers.Go(func() {
			for job := range p.jobs {
				job()
			}
		})
	}
	return p
}

// add pairs up the ranges and their mappings, which are cut in different places.
func (p *pageStream) add(id int, total uint64, ranges []memmap.FileRange, mappings []unix.Iovec) {
	p.jobs <- func() {
		var data []byte
		for _, r := range ranges {
			for r.Length() > 0 {
				if len(data) == 0 {
					data, mappings = stateio.SliceFromIovec(mappings[0]), mappings[1:]
				}
				n := min(r.Length(), uint64(len(data)))
				if err := p.transfer(r.Start/memlayer.PageSize, data[:n]); err != nil {
					p.done <- stateio.Completion{ID: id, Err: err}
					return
				}
				r.Start, data = r.Start+n, data[n:]
			}
		}
		p.done <- stateio.Completion{ID: id, N: total}
	}
}

func (p *pageStream) addOne(id int, r memmap.FileRange, data []byte) {
	p.add(id, r.Length(), []memmap.FileRange{r}, []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}})
}

// register is how the stream knows that places are all in one memory file.
func (p *pageStream) register() error {
	if p.hasMemory {
		return errors.New("the kernel has more than one memory file")
	}
	p.hasMemory = true
	return nil
}

func (p *pageStream) Close() error {
	close(p.jobs)
	p.workers.Wait()
	return nil
}

func (p *pageStream) Wait(done []stateio.Completion, least int) ([]stateio.Completion, error) {
	return stateio.CompletionChanWait(p.done, done, least)
}

func (p *pageStream) MaxParallel() int              { return p.parallel }
func (*pageStream) MaxRanges() int                  { return transferBytes / memlayer.PageSize }
func (*pageStream) MaxReadBytes() uint64            { return transferBytes }
func (*pageStream) MaxWriteBytes() uint64           { return transferBytes }
func (*pageStream) NeedRegisterDestinationFD() bool { return true }
func (*pageStream) NeedRegisterSourceFD() bool      { return true }
func (*pageStream) Reserve(uint64)                  {}
func (*pageStream) Finalize() error                 { return nil }

func (p *pageStream) RegisterDestinationFD(int32, uint64, []stateio.ClientFileRangeSetting) (stateio.DestinationFile, error) {
	return nil, p.register()
}

func (p *pageStream) RegisterSourceFD(int32, uint64, []stateio.ClientFileRangeSetting) (stateio.SourceFile, error) {
	return nil, p.register()
}

func (p *pageStream) AddRead(id int, _ int64, _ stateio.DestinationFile, r memmap.FileRange, data []byte) {
	p.addOne(id, r, data)
}

func (p *pageStream) AddReadv(id int, _ int64, total uint64, _ stateio.DestinationFile, ranges []memmap.FileRange, mappings []unix.Iovec) {
	p.add(id, total, ranges, mappings)
}

func (p *pageStream) AddWrite(id int, _ stateio.SourceFile, r memmap.FileRange, data []byte) {
	p.addOne(id, r, data)
}

func (p *pageStream) AddWritev(id int, total uint64, _ stateio.SourceFile, ranges []memmap.FileRange, mappings []unix.Iovec) {
	p.add(id, total, ranges, mappings)
}

// threads is how many transfers are worth making at once. More would only wait for the host's memory.
func (s *sandbox) threads() int { return min(max(2, s.config.CPUs), 4) }

// savedPages reads the layers of the saved memory. The caller closes them once all pages are loaded.
func (s *sandbox) savedPages() (saved memlayer.Reader, err error) {
	index := os.NewFile(uintptr(s.config.Memory[2]), memlayer.IndexFile)
	defer index.Close()
	saved.Layers = map[uint32]*os.File{}
	for _, layer := range s.config.MemoryLayers {
		saved.Layers[layer.Number] = os.NewFile(uintptr(layer.File), "a layer of the memory")
	}
	saved.Index, err = memlayer.ReadIndex(index, s.config.MemoryLimit())
	return saved, err
}
