package store

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxTableBlocks are kept in memory. Each covers 4 MiB.
	maxTableBlocks = 512
	// faultBlocks around a page are checked when it is first mapped. It divides 64.
	faultBlocks = 32
)

// A source reads a run of a file's blocks, and gives no byte that fails its checksum.
type source struct {
	fd    int
	at    addr
	sums  stretch // empty if the run has none
	known *known
}

// known is what earlier reads have learned. An address never has other contents, so it stays true.
type known struct {
	mu     sync.Mutex
	tables map[addr]*[BlockSize]byte
	// mappable has a bit for each block that has been checked for a mapping, by its address over 64.
	mappable map[addr]uint64
}

func (s *Store) source(at addr) source {
	sums, _ := s.space.sums.find(at)
	return source{s.space.fd(at), at, sums, &s.known}
}

var spareBlocks = sync.Pool{New: func() any { return new([readBlocks * BlockSize]byte) }}

// read fills b from an offset in the run. After a failure, the first n bytes are right.
func (r source) read(b []byte, off int64) (n int, err error) {
	if r.sums.Blocks == 0 {
		if err := r.readRaw(b, r.at, off); err != nil {
			return 0, err
		}
		return len(b), nil
	}
	// Whole blocks are checked where they are to go. That may be a guest's memory,
	// which its other threads can change, so a failure there proves nothing.
	if whole := len(b) &^ (BlockSize - 1); off%BlockSize == 0 && whole > 0 {
		n, _ = r.readChecked(b[:whole], r.at.plus(off/BlockSize))
		if n == len(b) {
			return n, nil
		}
	}
	spare := spareBlocks.Get().(*[readBlocks * BlockSize]byte)
	defer spareBlocks.Put(spare)
	for n < len(b) && err == nil {
		from := off + int64(n)
		skip := int(from % BlockSize)
		blocks := min(readBlocks, blocksFor(int64(skip+len(b)-n)))
		var good int
		good, err = r.readChecked(spare[:blocks*BlockSize], r.at.plus(from/BlockSize))
		n += copy(b[n:], spare[min(skip, good):good])
	}
	clear(b[n:])
	return n, err
}

func (r source) readRaw(b []byte, at addr, off int64) error {
	switch err := readFull(r.fd, b, at.offset()+off); {
	case r.fd < 0:
		return damaged("%s is missing", layerName(at.layer()))
	case errors.Is(err, io.ErrUnexpectedEOF):
		return damaged("%s is cut short", layerName(at.layer()))
	case errors.Is(err, unix.EIO):
		return damaged("the host cannot read %s at byte %d", layerName(at.layer()), at.offset()+off)
	default:
		return err
	}
}

// readChecked reads whole blocks, and gives the length of those before the first that fails.
func (r source) readChecked(b []byte, at addr) (n int, err error) {
	if err := r.readRaw(b, at, 0); err != nil {
		return 0, err
	}
	var table *[BlockSize]byte
	for ; n < len(b); n, at = n+BlockSize, at+1 {
		block, offset := r.sums.entry(at)
		if table == nil || offset == 0 {
			if table, err = r.table(block); err != nil {
				return n, err
			}
		}
		if blockSum(b[n:][:BlockSize]) != le.Uint32(table[offset:]) {
			return n, damaged("%s fails its checksum at byte %d", layerName(at.layer()), at.offset())
		}
	}
	return n, nil
}

func (r source) table(at addr) (*[BlockSize]byte, error) {
	k := r.known
	k.mu.Lock()
	table := k.tables[at]
	k.mu.Unlock()
	if table != nil {
		return table, nil
	}
	table = new([BlockSize]byte)
	if err := r.readRaw(table[:], at, 0); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tables == nil || len(k.tables) >= maxTableBlocks {
		k.tables = map[addr]*[BlockSize]byte{}
	}
	k.tables[at] = table
	return table, nil
}

// mappable gives the part of run, around the block at, that has passed its
// checksums. The host serves a mapping, so each block is checked once, beforehand.
func (r source) mappable(run span, at addr) (span, error) {
	if r.fd < 0 {
		return span{}, damaged("%s is missing", layerName(at.layer()))
	}
	if r.sums.Blocks == 0 {
		return run, nil
	}
	if around := r.known.around(run, at); around.Blocks > 0 {
		return around, nil
	}
	spare := spareBlocks.Get().(*[readBlocks * BlockSize]byte)
	defer spareBlocks.Put(spare)
	from, to := max(run.At, at&^(faultBlocks-1)), min(run.end(), at|(faultBlocks-1)+1)
	n, err := r.readChecked(spare[:(to-from)*BlockSize], from)
	if err != nil { // It may be a neighbor that is damaged.
		from = at
		if n, err = r.readChecked(spare[:BlockSize], at); err != nil {
			return span{}, err
		}
	}
	r.known.mark(from, n/BlockSize)
	return r.known.around(run, at), nil
}

// zeros checks the blocks that stand in for holes.
func (r source) zeros() error {
	if r.known.around(span{r.at, 1}, r.at).Blocks > 0 {
		return nil
	}
	b := make([]byte, zeroBlocks*BlockSize)
	if err := r.readRaw(b, r.at, 0); err != nil {
		return err
	}
	if bytes.Count(b, []byte{0}) != len(b) {
		return damaged("%s does not begin with zeros", layerName(r.at.layer()))
	}
	r.known.mark(r.at, zeroBlocks)
	return nil
}

// mark takes blocks that share a word.
func (k *known) mark(from addr, blocks int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.mappable == nil {
		k.mappable = map[addr]uint64{}
	}
	k.mappable[from/64] |= (1<<blocks - 1) << (from % 64)
}

// around gives the marked blocks of run that are in one piece with at.
func (k *known) around(run span, at addr) span {
	k.mu.Lock()
	defer k.mu.Unlock()
	// step says how far a walk can go from a block: a word, a block, or nowhere.
	step := func(a, edge addr) addr {
		word := k.mappable[a/64]
		if a%64 == edge && word == 1<<64-1 {
			return 64
		}
		return addr(word >> (a % 64) & 1)
	}
	from, to := at, at
	for n := addr(1); n > 0 && to < run.end(); to += n {
		n = step(to, 0)
	}
	for n := addr(1); n > 0 && from > run.At && to > at; from -= n {
		n = step(from-1, 63)
	}
	from, to = max(from, run.At), min(to, run.end())
	return span{from, int64(to - from)}
}
