package store

import (
	"cmp"
	"hash/crc32"
	"slices"
	"sort"

	"golang.org/x/sys/unix"
)

const (
	sumSize      = 4
	sumsPerBlock = BlockSize / sumSize
	// readBlocks are read at once to make or check their checksums.
	readBlocks = 64
)

// blockSum is CRC-32C, which amd64 and arm64 compute in hardware. That of a
// block of zeros is not zero, so a layer that was zeroed does not pass.
func blockSum(block []byte) uint32 {
	return crc32.Checksum(block, crc32.MakeTable(crc32.Castagnoli))
}

// A stretch is a part of a layer whose files' contents never change again.
// Further on in the same layer is a table with a checksum for each of its blocks.
// The table has none of its own, so a damaged entry costs only one block.
type stretch struct {
	span
	table addr
}

func (t stretch) key() string   { return numberKey(0, kindSums, uint64(t.At)) }
func (t stretch) value() string { return span{t.table, t.Blocks}.encode() }

// entry gives the block of the table that has the checksum of a, and the place in it.
func (t stretch) entry(a addr) (block addr, offset int) {
	return t.table.plus(int64(a-t.At) / sumsPerBlock), int(a-t.At) % sumsPerBlock * sumSize
}

// tableOf gives the blocks of the table that the run needs.
func (t stretch) tableOf(run span) span {
	first, _ := t.entry(run.At)
	last, _ := t.entry(run.end() - 1)
	return span{first, int64(last-first) + 1}
}

// stretches are in the order of their addresses. No run of a file crosses the edge of one.
type stretches []stretch

func (t *tree) stretches() (all stretches) {
	prefix := key(0, kindSums, "")
	t.each(prefix, prefix, func(k, value string) bool {
		table := decodeSpan(value)
		all = append(all, stretch{span{addr(numberIn(k[keyPrefix:])), table.Blocks}, table.At})
		return true
	})
	return all
}

func (all stretches) find(a addr) (stretch, bool) {
	i := sort.Search(len(all), func(i int) bool { return all[i].end() > a })
	if i == len(all) || all[i].At > a {
		return stretch{}, false
	}
	return all[i], true
}

// unsummed is the first address of the top layer that may still be written in place.
func (p *space) unsummed() addr {
	if len(p.sums) == 0 {
		return addrOf(p.top, 0)
	}
	return max(addrOf(p.top, 0), p.sums[len(p.sums)-1].end())
}

func (p *space) writable(a addr) bool { return a.layer() == p.top && a >= p.unsummed() }

// sum writes the table for all that the stored tree has in the writable part of
// the top layer. It reads only that part, and gives an empty stretch if it has no contents.
func (p *space) sum(root span) (t stretch, err error) {
	var runs []span
	from := p.unsummed()
	if err := walk(p.fds, root, from, func(n *node) {
		n.eachExtent(func(e placed) {
			if e.At >= from {
				runs = append(runs, e.span)
			}
		})
	}); err != nil || len(runs) == 0 {
		return t, nil // An index that is damaged leaves the contents unchecked, and is reported when it is used.
	}
	runs = merged(runs)
	t.span = span{runs[0].At, int64(runs[len(runs)-1].end() - runs[0].At)}
	room, err := p.take(blocksFor(t.Blocks * sumSize))
	if err != nil {
		return stretch{}, err
	}
	t.table = room.At
	if err := t.write(p.fd(t.At), runs); err != nil {
		punch(p.fd(t.At), room)
		return stretch{}, err
	}
	return t, nil
}

// write leaves holes in the table where there are no runs.
func (t stretch) write(fd int, runs []span) error {
	data, page, pageAt := make([]byte, readBlocks*BlockSize), make([]byte, BlockSize), t.table
	ofZeros := blockSum(page)
	for part := range parts(runs) {
		// Room that was only allocated can be far larger than anything that was written.
		next, err := unix.Seek(fd, part.At.offset(), unix.SEEK_DATA)
		hole := err == nil && next >= part.end().offset()
		if !hole {
			if err := readFull(fd, data[:part.bytes()], part.At.offset()); err != nil {
				return err
			}
		}
		for i := range part.Blocks {
			at, offset := t.entry(part.At.plus(i))
			if at != pageAt {
				if err := writeFull(fd, page, pageAt.offset()); err != nil {
					return err
				}
				clear(page)
				pageAt = at
			}
			sum := ofZeros
			if !hole {
				sum = blockSum(data[i*BlockSize:][:BlockSize])
			}
			le.PutUint32(page[offset:], sum)
		}
	}
	return writeFull(fd, page, pageAt.offset())
}

// parts cuts runs at each multiple of readBlocks.
func parts(runs []span) func(yield func(span) bool) {
	return func(yield func(span) bool) {
		for _, run := range runs {
			for at := run.At; at < run.end(); {
				end := min(run.end(), (at/readBlocks+1)*readBlocks)
				if !yield(span{at, int64(end - at)}) {
					return
				}
				at = end
			}
		}
	}
}

// adopt makes a stretch part of the disk. Its key does not count against the limit.
func (s *Store) adopt(t stretch) {
	if t.Blocks == 0 {
		return
	}
	s.journal.put(t.key(), t.value())
	s.tree.put(t.key(), t.value())
	s.space.sums = append(s.space.sums, t)
	slices.SortFunc(s.space.sums, func(a, b stretch) int { return cmp.Compare(a.At, b.At) })
	if t.At.layer() == s.space.top {
		clear(s.space.streaks) // The blocks that they keep may be inside it.
	}
}
