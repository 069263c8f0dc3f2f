// Package memlayer keeps saved memory in layers, so that a capture costs what
// has changed since the one before.
//
// A layer is an immutable file of pages, which captures share by hard links. An
// [Index] says which layer has each page. A [Tracker], beside the guest's memory,
// finds and writes the changed pages. A [Stack] lays them over the earlier ones,
// and a [Reader] reads them back.
package memlayer

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"sort"

	"sbx/internal/sys/filesum"
)

// PageSize is the unit of all numbers of pages and blocks.
const PageSize = 4096

// An Extent is a run of the guest's pages that lie together in one layer, from Block on.
type Extent struct {
	Page  uint64
	Pages uint32
	Layer uint32
	Block uint32
}

// extentBytes is an Extent in a file: its fields, little-endian.
const extentBytes = 20

func (e Extent) end() uint64 { return e.Page + uint64(e.Pages) }

// An Index has the pages that are in use, in order.
type Index []Extent

func (x Index) add(e Extent) Index {
	if n := len(x) - 1; n >= 0 && x[n].end() == e.Page && x[n].Layer == e.Layer && (e.Layer == unchanged || x[n].Block+x[n].Pages == e.Block) {
		x[n].Pages += e.Pages
		return x
	}
	return append(x, e)
}

// each visits the parts of the extents that make up a run of pages.
func (x Index) each(page, pages uint64, visit func(Extent) error) error {
	i := sort.Search(len(x), func(i int) bool { return x[i].end() > page })
	for end := page + pages; page < end; i++ {
		if i == len(x) || x[i].Page > page {
			return fmt.Errorf("no layer has page %d of the memory", page)
		}
		part := Extent{page, uint32(min(end, x[i].end()) - page), x[i].Layer, x[i].Block + uint32(page-x[i].Page)}
		if err := visit(part); err != nil {
			return err
		}
		page = part.end()
	}
	return nil
}

// live gives the number of pages in use, for each layer that has any.
func (x Index) live() map[uint32]int64 {
	pages := map[uint32]int64{}
	for _, e := range x {
		pages[e.Layer] += int64(e.Pages)
	}
	return pages
}

// Bytes is how much memory the pages take.
func (x Index) Bytes() (bytes int64) {
	for _, e := range x {
		bytes += int64(e.Pages) * PageSize
	}
	return bytes
}

// Write is the inverse of [ReadIndex].
func (x Index) Write(w io.Writer) error { return binary.Write(w, binary.LittleEndian, x) }

var errIndex = fmt.Errorf("the index of the memory's layers %w", filesum.ErrDamaged)

// ReadIndex reads an index of at most limit bytes of memory. A sandbox or a stranger may have written it.
func ReadIndex(f *os.File, limit int64) (Index, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	size := info.Size()
	if size%extentBytes != 0 || size/extentBytes > limit/PageSize {
		return nil, errIndex
	}
	x := make(Index, size/extentBytes)
	if err := binary.Read(io.NewSectionReader(f, 0, size), binary.LittleEndian, x); err != nil {
		return nil, err
	}
	var end uint64
	for _, e := range x {
		limit -= int64(e.Pages) * PageSize
		if e.Pages == 0 || e.Page < end || e.Page > math.MaxInt64/PageSize || e.Block > math.MaxUint32-e.Pages || limit < 0 {
			return nil, errIndex
		}
		end = e.end()
	}
	return x, nil
}
