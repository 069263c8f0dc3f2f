package memlayer

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
)

const (
	// A capture copies at most foldPages, or a 64th of the memory if that is more, to take in small layers.
	foldPages = 32 << 20 / PageSize
	// It waits for fewLayers of them, so that it does not copy the same pages every time.
	fewLayers = 8
	// maxLayers is well above what that leaves: 64 large layers, and the few.
	maxLayers = 256
)

// doomed picks the layers whose pages in use move to the new one.
func (s *Stack) doomed(x Index) map[uint32]bool {
	live, doomed := x.live(), map[uint32]bool{}
	delete(live, s.top)
	for number, pages := range live {
		// This copies less than was written to make the layer so empty.
		if pages*PageSize*2 < s.sums[layerFile(number)].Bytes {
			doomed[number] = true
			delete(live, number)
		}
	}
	budget := max(foldPages, x.Bytes()/PageSize/64)
	maps.DeleteFunc(live, func(_ uint32, pages int64) bool { return pages > budget })
	if len(live) < fewLayers {
		return doomed
	}
	for _, number := range slices.SortedFunc(maps.Keys(live), func(a, b uint32) int { return cmp.Or(cmp.Compare(live[a], live[b]), cmp.Compare(a, b)) }) {
		if budget -= live[number]; budget >= 0 {
			doomed[number] = true
		}
	}
	return doomed
}

// fold appends the pages of the doomed layers to the new layer, and gives the index that results.
func (s *Stack) fold(x Index, top string) (folded Index, err error) {
	doomed := s.doomed(x)
	if len(doomed) == 0 {
		return x, nil
	}
	from, err := openReader(slices.DeleteFunc(slices.Clone(x), func(e Extent) bool { return !doomed[e.Layer] }), func(uint32) string { return s.dir })
	if err != nil {
		return nil, err
	}
	defer from.Close()
	to, err := os.OpenFile(top, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	size, err := to.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if size%PageSize != 0 {
		return nil, errors.New("the new layer of the memory ends inside a page")
	}
	out := bufio.NewWriterSize(to, 1<<20)
	err = from.Each(func(_ uint64, data []byte) error {
		_, err := out.Write(data)
		return err
	})
	block := uint32(size / PageSize)
	for _, e := range x {
		if doomed[e.Layer] {
			e.Layer, e.Block, block = s.top, block, block+e.Pages
		}
		folded = folded.add(e)
	}
	return folded, errors.Join(err, out.Flush())
}
