package memlayer

import (
	"errors"
	"io"
	"math"
)

// A Diff stands in for a [Tracker] where the runtime itself knows which pages have changed.
// The layers of such a guest lie over an image, and a page that is once in them stays.
type Diff struct {
	Layer   io.WriterAt
	written Index
	blocks  uint32
}

var errDiff = errors.New("the changed pages are not whole and in order")

// Write takes the changed pages in order.
func (d *Diff) Write(data []byte, offset int64) error {
	e := Extent{uint64(offset / PageSize), uint32(len(data) / PageSize), written, d.blocks}
	if n := len(d.written); e.Pages == 0 || offset%PageSize != 0 || len(data)%PageSize != 0 || n > 0 && e.Page < d.written[n-1].end() {
		return errDiff
	}
	if _, err := d.Layer.WriteAt(data, int64(d.blocks)*PageSize); err != nil {
		return err
	}
	d.written, d.blocks = d.written.add(e), d.blocks+e.Pages
	return nil
}

// Over gives the changes for [Stack.Push]: the pages that were written, and the others that s has.
func (d *Diff) Over(s *Stack) (x Index) {
	old, from := s.index, uint64(0)
	// keep adds the old pages between from and to.
	keep := func(to uint64) {
		for ; len(old) > 0 && old[0].Page < to; old = old[1:] {
			if first, end := max(old[0].Page, from), min(old[0].end(), to); first < end {
				x = x.add(Extent{Page: first, Pages: uint32(end - first), Layer: unchanged})
			}
			if old[0].end() > to {
				return
			}
		}
	}
	for _, e := range d.written {
		keep(e.Page)
		x, from = x.add(e), e.end()
	}
	keep(math.MaxUint64)
	return x
}

// Bytes is how much memory the layers hold. It falls to 0 when they are found to be damaged.
func (s *Stack) Bytes() int64 { return s.index.Bytes() }
