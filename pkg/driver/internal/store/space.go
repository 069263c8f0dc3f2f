package store

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// BlockSize is the size of a page, so that guests can map blocks.
	BlockSize = 4096

	// zeroBlocks at the start of each layer are never written. They stand in
	// for holes in a mapping.
	zeroBlocks = 16
	// growBlocks is the step by which the top layer's length runs ahead of its use.
	growBlocks = 1024
	// roomCheck is how many bytes may be admitted between two looks at the host.
	roomCheck = 4 << 20
)

// An addr is a layer's number and a block in it. Zero is no block.
type addr uint64

const blockBits = 40

func addrOf(layer uint32, block int64) addr { return addr(layer)<<blockBits | addr(block) }
func (a addr) layer() uint32                { return uint32(a >> blockBits) }
func (a addr) offset() int64                { return int64(a&(1<<blockBits-1)) * BlockSize }
func (a addr) plus(blocks int64) addr       { return a + addr(blocks) }

// A span is a run of blocks in one layer.
type span struct {
	At     addr
	Blocks int64
}

func (s span) end() addr    { return s.At.plus(s.Blocks) }
func (s span) bytes() int64 { return s.Blocks * BlockSize }

func blocksFor(bytes int64) int64 { return (bytes + BlockSize - 1) / BlockSize }

// space hands out the blocks of the top layer and takes them back.
type space struct {
	fds map[uint32]int
	// readOnly has the descriptors of [Layer.ReadOnly].
	readOnly map[uint32]int
	top      uint32
	// next is the first block never handed out, and limit the end of the file.
	next, limit addr
	used        int64
	// copies says that the top layer has room for a copy of the head. One that the first format began has none.
	copies bool
	sums   stretches

	// freed holds file contents that the journal no longer refers to.
	freed      []span
	freedBytes int64
	// superseded holds nodes and journal segments older than the last checkpoint.
	superseded []span
	// synced is what next was when the last flush began.
	synced addr
	// unflushed holds the layers that may have writes to flush.
	unflushed map[uint32]bool

	reserve int64
	credit  int64 // bytes that may be admitted before the host is asked again
	streaks map[uint64]streak
}

func (p *space) init(layers []Layer, reserve int64) error {
	if len(layers) == 0 {
		return damaged("it has no layers")
	}
	p.fds, p.readOnly, p.unflushed, p.reserve = map[uint32]int{}, map[uint32]int{}, map[uint32]bool{}, reserve
	for _, l := range layers {
		p.fds[l.Number] = int(l.File.Fd())
	}
	top := layers[len(layers)-1]
	var st unix.Stat_t
	if err := unix.Fstat(p.fds[top.Number], &st); err != nil {
		return err
	}
	p.setTop(top, blocksFor(st.Size))
	if _, err := readCopy(p.fds[top.Number]); err == nil {
		p.copies = true
	}
	return nil
}

func (p *space) setTop(l Layer, blocks int64) {
	p.fds[l.Number] = int(l.File.Fd())
	if l.ReadOnly != nil {
		p.readOnly[l.Number] = int(l.ReadOnly.Fd())
	}
	p.top = l.Number
	p.limit = addrOf(l.Number, blocks)
	p.next = addrOf(l.Number, max(blocks, headBlock+1))
	p.copies = blocks == 0
	p.streaks = map[uint64]streak{}
	p.unflushed[l.Number] = true
}

// fd gives -1 for a layer that is missing, so that using it fails.
func (p *space) fd(a addr) int {
	if fd, ok := p.fds[a.layer()]; ok {
		return fd
	}
	return -1
}

// beyond says whether a run lies past the end of the top layer. It asks the host
// if need be, since another process may be running a guest on the disk.
func (p *space) beyond(run span) bool {
	var st unix.Stat_t
	return run.end() > p.next && (unix.Fstat(p.fd(run.At), &st) != nil || run.end().offset() > st.Size)
}

// take hands out blocks that read as zeros.
func (p *space) take(blocks int64) (span, error) {
	s := span{p.next, blocks}
	if s.end() > p.limit {
		limit := s.end().plus(growBlocks)
		if err := unix.Ftruncate(p.fd(s.At), limit.offset()); err != nil {
			return span{}, err
		}
		p.limit = limit
	}
	p.next = s.end()
	return s, nil
}

// A streak follows a file that is being written in order, and keeps blocks
// ahead of it so that it stays in one piece while other files grow too.
type streak struct {
	block, length int64
	ahead         span
}

// takeFor is take for a file's contents. It may hand out fewer blocks.
func (p *space) takeFor(ino uint64, block, blocks int64) (span, error) {
	const maxStreaks, maxAhead = 1024, 8192
	st := p.streaks[ino]
	if st.block != block {
		st = streak{}
	}
	if st.ahead.Blocks == 0 {
		var err error
		if st.ahead, err = p.take(blocks + min(st.length, maxAhead)); err != nil {
			return span{}, err
		}
	}
	s := span{st.ahead.At, min(blocks, st.ahead.Blocks)}
	if len(p.streaks) >= maxStreaks {
		clear(p.streaks)
	}
	p.streaks[ino] = streak{block + s.Blocks, st.length + s.Blocks, span{s.end(), st.ahead.Blocks - s.Blocks}}
	return s, nil
}

func (p *space) free(s span) {
	if s.At.layer() == p.top {
		p.freed = append(p.freed, s)
		p.freedBytes += s.bytes()
	}
}

// hostRoom is how much the host can give before its reserve is touched.
func (p *space) hostRoom() int64 {
	var st unix.Statfs_t
	if unix.Fstatfs(p.fds[p.top], &st) != nil || st.Blocks == 0 {
		return math.MaxInt64 // The write itself will find out.
	}
	return int64(st.Bavail)*st.Bsize - p.reserve
}

func (p *space) hostAdmits(bytes int64) bool {
	if bytes > p.credit {
		room := p.hostRoom()
		if bytes > room {
			return false
		}
		p.credit = min(room, bytes+roomCheck)
	}
	p.credit -= bytes
	return true
}

// merged sorts spans and joins those that touch.
func merged(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.At, b.At) })
	out := spans[:0]
	for _, s := range spans {
		if last := len(out) - 1; last >= 0 && out[last].end() >= s.At {
			out[last].Blocks = int64(max(out[last].end(), s.end()) - out[last].At)
		} else {
			out = append(out, s)
		}
	}
	return out
}

// punch gives blocks back to the host. A failure only leaves them in use.
func punch(fd int, s span) {
	_ = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, s.At.offset(), s.bytes())
}

func readFull(fd int, b []byte, off int64) error  { return transfer(unix.Pread, fd, b, off) }
func writeFull(fd int, b []byte, off int64) error { return transfer(unix.Pwrite, fd, b, off) }

func transfer(call func(int, []byte, int64) (int, error), fd int, b []byte, off int64) error {
	for len(b) > 0 {
		n, err := call(fd, b, off)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		}
		b, off = b[n:], off+int64(n)
	}
	return nil
}
