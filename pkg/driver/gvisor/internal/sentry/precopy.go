package sentry

import (
	"bytes"
	"math/rand/v2"
	"sort"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver/internal/memlayer"
)

const (
	// Writing less than precopyBytes takes no longer than the rest of a freeze.
	precopyBytes = 64 << 20
	// samples is how many pages say how much has changed.
	samples = 512
)

// A span is a run of pages that the memory file has. before counts those of the earlier spans.
type span struct{ page, pages, before int64 }

// precopy writes the changed pages of a running guest, if they are many, so that its freeze is short.
// It reads the file and not its mapping, where a page that was freed meanwhile would be made anew.
func (s *sandbox) precopy(w *memlayer.Writer) error {
	memory := s.kernel.MemoryFile()
	if used, err := memory.TotalUsage(); err != nil || used < precopyBytes {
		return err
	}
	var spans []span
	var total int64
	err := durable.EachExtent(memory.File(), func(offset, length int64) error {
		spans = append(spans, span{offset / memlayer.PageSize, length / memlayer.PageSize, total})
		total += length / memlayer.PageSize
		return nil
	})
	if err != nil || total == 0 {
		return err
	}
	buffer, changed := make([]byte, 256<<10), int64(0)
	read := func(page, pages int64) ([]byte, error) {
		data := buffer[:min(pages*memlayer.PageSize, int64(len(buffer)))]
		_, err := memory.File().ReadAt(data, page*memlayer.PageSize)
		return data, err
	}
	for range samples {
		n := rand.Int64N(total)
		in := spans[sort.Search(len(spans), func(i int) bool { return spans[i].before > n })-1]
		page := in.page + n - in.before
		data, err := read(page, 1)
		if err != nil {
			return err
		}
		if s.pages.Changed(uint64(page), data) {
			changed++
		}
	}
	if changed*total*memlayer.PageSize/samples < precopyBytes {
		return nil
	}
	for _, in := range spans {
		for page, end := in.page, in.page+in.pages; page < end; {
			data, err := read(page, end-page)
			if err == nil {
				err = w.Precopy(uint64(page), data)
			}
			if err != nil {
				return err
			}
			s.premap(page, data)
			page += int64(len(data) / memlayer.PageSize)
		}
	}
	return nil
}

// premap has the host map pages that were just read, since the freeze reads them through the mapping.
// One fault maps its neighbors too. A page of zeros may have been freed, and is left alone.
func (s *sandbox) premap(page int64, data []byte) {
	const faultAround = 64 << 10
	var zeros [memlayer.PageSize]byte
	for at := 0; at < len(data); at += faultAround {
		if bytes.Equal(data[at:][:memlayer.PageSize], zeros[:]) {
			continue
		}
		start := uint64(page*memlayer.PageSize) + uint64(at)
		if mapped, err := s.kernel.MemoryFile().MapInternal(memmap.FileRange{Start: start, End: start + memlayer.PageSize}, hostarch.Read); err == nil {
			_, _ = safemem.LoadUint32(mapped.Head()) // Only the fault matters.
		}
	}
}
