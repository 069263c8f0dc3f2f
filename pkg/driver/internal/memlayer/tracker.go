package memlayer

import (
	"hash/maphash"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// The layers of the index that a [Writer] gives.
const (
	unchanged = 0
	written   = 1
)

// groupPages is how many pages share an entry of a table.
const groupPages = 64

type group struct {
	// sum is a hash of each page, or 0 if nothing is known of it.
	sum [groupPages]uint64
	// block is one more than where a Writer has put the page, or 0.
	block [groupPages]uint32
	inUse [groupPages]bool
}

// A table is sparse, because a guest's pages may lie terabytes apart.
type table struct {
	capture uint64
	mu      sync.Mutex
	groups  map[uint64]*group
}

func newTable(capture uint64) *table { return &table{capture: capture, groups: map[uint64]*group{}} }

func (t *table) find(page uint64) *group {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.groups[page/groupPages]
}

// each cuts a run of pages where their group changes, and visits the parts.
func (t *table) each(page uint64, data []byte, visit func(g *group, page uint64, data []byte) error) error {
	for len(data) > 0 {
		t.mu.Lock()
		g := t.groups[page/groupPages]
		if g == nil {
			g = new(group)
			t.groups[page/groupPages] = g
		}
		t.mu.Unlock()
		n := min(len(data), int(groupPages-page%groupPages)*PageSize)
		if err := visit(g, page, data[:n]); err != nil {
			return err
		}
		page, data = page+uint64(n/PageSize), data[n:]
	}
	return nil
}

// A Tracker remembers a hash of each page as it was last saved or restored.
// Comparing with the layers themselves would need them all in the host's cache.
//
// Its methods and its Writer's take whole pages, and may be called at the same time for different ones.
type Tracker struct {
	// The seed is secret, so that nobody can craft a change that goes unseen.
	seed maphash.Seed
	kept *table
	// last is what the last capture saw, until it is known whether that was kept.
	last *table
}

func NewTracker() *Tracker { return &Tracker{seed: maphash.MakeSeed(), kept: newTable(restored)} }

func (t *Tracker) sum(page []byte) uint64 { return max(maphash.Bytes(t.seed, page[:PageSize]), 1) }

// Restored notes pages that were just read from the saved memory.
func (t *Tracker) Restored(page uint64, data []byte) {
	_ = t.kept.each(page, data, func(g *group, page uint64, data []byte) error { // It returns only this function's errors.
		for i := range len(data) / PageSize {
			g.sum[int(page%groupPages)+i] = t.sum(data[i*PageSize:])
		}
		return nil
	})
}

// Changed reports whether a page differs from what is saved.
func (t *Tracker) Changed(page uint64, data []byte) bool {
	g := t.kept.find(page)
	return g == nil || g.sum[page%groupPages] != t.sum(data)
}

// A Capture is what a [Stack] asks of a Tracker. Captures have numbers because either may fail
// without the other's knowing, and a page may be left out only if both mean the same one.
type Capture struct {
	Number uint64 `json:"number"`
	// Basis is the capture whose pages the Stack has, or 0.
	Basis uint64 `json:"basis"`
}

// restored is the number of the capture that a guest was restored from.
const restored = 1

// Begin starts a capture that writes to a new layer.
func (t *Tracker) Begin(c Capture, layer io.WriterAt) *Writer {
	if t.last != nil && t.last.capture == c.Basis {
		t.kept = t.last
	}
	if t.kept.capture != c.Basis {
		t.kept = newTable(c.Basis)
	}
	t.last = nil
	return &Writer{tracker: t, layer: layer, seen: newTable(c.Number)}
}

// A Writer writes the pages of one capture that its basis lacks.
type Writer struct {
	tracker *Tracker
	layer   io.WriterAt
	seen    *table
	blocks  atomic.Uint32
}

// Precopy writes a copy of pages of a guest that is still running, so that Add has less to write while it is frozen.
func (w *Writer) Precopy(page uint64, data []byte) error { return w.write(page, data, false) }

// Add puts pages of a frozen guest in the capture.
func (w *Writer) Add(page uint64, data []byte) error { return w.write(page, data, true) }

func (w *Writer) write(page uint64, data []byte, inUse bool) error {
	return w.seen.each(page, data, func(g *group, page uint64, data []byte) error {
		kept, first, pages := w.tracker.kept.find(page), int(page%groupPages), len(data)/PageSize
		var wanted [groupPages + 1]bool
		for i := range pages {
			at, sum := first+i, w.tracker.sum(data[i*PageSize:])
			if kept != nil && kept.sum[at] == sum {
				g.block[at] = 0
			} else {
				wanted[i] = g.sum[at] != sum
			}
			g.sum[at], g.inUse[at] = sum, inUse
		}
		for i := 0; i < pages; i++ {
			run := slices.Index(wanted[i:], false)
			if run == 0 {
				continue
			}
			block := w.blocks.Add(uint32(run)) - uint32(run)
			if _, err := w.layer.WriteAt(data[i*PageSize:][:run*PageSize], int64(block)*PageSize); err != nil {
				clear(g.sum[first:][:pages])
				return err
			}
			for n := range run {
				g.block[first+i+n] = block + uint32(n) + 1
			}
			i += run
		}
		return nil
	})
}

// Finish gives the pages that were added, for [Stack.Push].
func (w *Writer) Finish() (x Index) {
	for _, n := range slices.Sorted(maps.Keys(w.seen.groups)) {
		g := w.seen.groups[n]
		for i, inUse := range g.inUse {
			page := n*groupPages + uint64(i)
			switch {
			case !inUse:
				g.sum[i] = 0
			case g.block[i] == 0:
				x = x.add(Extent{Page: page, Pages: 1, Layer: unchanged})
			default:
				x = x.add(Extent{page, 1, written, g.block[i] - 1})
			}
		}
	}
	w.tracker.last = w.seen
	return x
}
