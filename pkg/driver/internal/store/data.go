package store

import (
	"errors"

	"golang.org/x/sys/unix"
)

// locate gives a file's size and its run from a block on, with the means to read that.
func (s *Store) locate(ino uint64, block int64) (e placed, from source, size int64, err error) {
	err = s.view(func() error {
		size = s.attr(ino).Size
		e = s.extent(ino, block).cut(block, maxFileBlocks)
		from = s.source(e.At)
		return nil
	})
	return e, from, size, err
}

// ReadAt reads a regular file. It reads less than b holds only at the end of the file.
func (s *Store) ReadAt(ino uint64, b []byte, off int64) (n int, err error) {
	for n < len(b) && off < MaxFileSize {
		e, from, size, err := s.locate(ino, off/BlockSize)
		if err != nil || off >= size {
			return n, err
		}
		part := b[n:][:min(int64(len(b)-n), min(size, e.after()*BlockSize)-off)]
		if e.At == 0 {
			clear(part)
		} else if good, err := from.read(part, off%BlockSize); err != nil {
			return n + good, err
		}
		if n, off = n+len(part), off+int64(len(part)); off == size {
			break
		}
	}
	return n, nil
}

// Seek gives the first offset from off on that has data, or that is in a hole.
func (s *Store) Seek(ino uint64, off int64, data bool) (int64, error) {
	for start := off; ; {
		e, _, size, err := s.locate(ino, min(off/BlockSize, maxFileBlocks-1))
		switch {
		case err != nil:
			return 0, err
		case off >= size && (data || off == start):
			return 0, unix.ENXIO
		case off >= size || data == (e.At != 0):
			return min(off, size), nil
		}
		off = e.after() * BlockSize
	}
}

// A claim is where the next bytes for a run of a file go.
type claim struct {
	old, now placed // equal if the run can be written in place
	source   source
	nowFD    int
}

func (c claim) fresh() bool { return c.old.At != c.now.At }

// claim finds room in the top layer for the start of a file's blocks [from, to).
func (s *Store) claim(ino uint64, from, to int64) (c claim, err error) {
	c.old = s.extent(ino, from).cut(from, to)
	c.now = c.old
	if !s.space.writable(c.old.At) {
		if c.old.At == 0 {
			err = s.admit(c.old.bytes())
		} else if !s.space.hostAdmits(c.old.bytes()) {
			err = unix.ENOSPC
		}
		if err != nil {
			return c, err
		}
		if c.now.span, err = s.space.takeFor(ino, from, c.old.Blocks); err != nil {
			return c, err
		}
		c.old.Blocks = c.now.Blocks
	}
	c.source, c.nowFD = s.source(c.old.At), s.space.fd(c.now.At)
	return c, nil
}

// carry copies the claim's bytes [from, to) from where they were.
func (c claim) carry(from, to int64) error {
	if !c.fresh() || c.old.At == 0 || from >= to {
		return nil
	}
	b := make([]byte, min(to-from, 1<<20))
	for ; from < to; from += int64(len(b)) {
		b = b[:min(to-from, int64(len(b)))]
		if _, err := c.source.read(b, from); err != nil {
			return err
		}
		if err := writeFull(c.nowFD, b, c.now.At.offset()+from); err != nil {
			return err
		}
	}
	return nil
}

// fill claims the start of a file's blocks [from, to), lets write fill it, and
// only then makes it part of the file, so that a crash never shows it unfilled.
func (s *Store) fill(ino uint64, from, to int64, write func(claim) error, edit func(*Attr)) (c claim, err error) {
	if err := s.update(func() error {
		c, err = s.claim(ino, from, to)
		return err
	}); err != nil {
		return c, err
	}
	if err := write(c); err != nil {
		if c.fresh() {
			punch(c.nowFD, c.now.span)
		}
		return c, err
	}
	if !c.fresh() && edit == nil {
		return c, nil
	}
	return c, s.update(func() error {
		var gained int64
		if c.fresh() {
			gained = s.remap(c.now)
		}
		s.editAttr(ino, func(a *Attr) {
			if a.Blocks += gained; edit != nil {
				edit(a)
			}
		})
		return nil
	})
}

// WriteAt writes to a regular file, and lets edit set its times. It may move
// the blocks that it touches, and the last one if it leaves a gap after that.
func (s *Store) WriteAt(ino uint64, b []byte, off int64, edit func(*Attr)) (n int, err error) {
	if off > MaxFileSize-int64(len(b)) {
		return 0, unix.EFBIG
	}
	a, err := s.Stat(ino)
	if err == nil && off > a.Size {
		err = s.clearTail(ino, a.Size)
	}
	// Taking a part at a time lets a write fill the disk before it fails.
	for part := int64(256); err == nil && n < len(b); {
		from, skip := off/BlockSize, off%BlockSize
		var length int64
		_, err = s.fill(ino, from, min(from+part, blocksFor(off+int64(len(b)-n))), func(c claim) error {
			length = min(int64(len(b)-n), c.now.bytes()-skip)
			return c.write(b[n:][:length], skip)
		}, func(a *Attr) {
			a.Size = max(a.Size, off+length)
			edit(a)
		})
		if err == nil {
			n, off = n+int(length), off+length
		} else if errors.Is(err, unix.ENOSPC) && part > 1 {
			part, err = 1, nil
		}
	}
	return n, err
}

// Overwrite is WriteAt within a file's size, and leaves its times alone. Writing in place then needs no record.
func (s *Store) Overwrite(ino uint64, b []byte, off int64) error {
	for len(b) > 0 {
		skip := off % BlockSize
		var length int64
		if _, err := s.fill(ino, off/BlockSize, blocksFor(off+int64(len(b))), func(c claim) error {
			length = min(int64(len(b)), c.now.bytes()-skip)
			return c.write(b[:length], skip)
		}, nil); err != nil {
			return err
		}
		b, off = b[length:], off+length
	}
	return nil
}

// write puts b at skip in the claim, and keeps what is around it.
func (c claim) write(b []byte, skip int64) error {
	if err := errors.Join(c.carry(0, skip), c.carry(skip+int64(len(b)), c.now.bytes())); err != nil {
		return err
	}
	return writeFull(c.nowFD, b, c.now.At.offset()+skip)
}

// clearTail zeroes the rest of the block in which a file ends, or is to end.
// A mapping or a crash can leave bytes there that growth would expose.
func (s *Store) clearTail(ino uint64, size int64) error {
	return s.clearWithin(ino, size, blocksFor(size)*BlockSize)
}

// clearWithin zeroes a file's bytes [off, end), which are in one block.
func (s *Store) clearWithin(ino uint64, off, end int64) error {
	if off >= end {
		return nil
	}
	block, skip := off/BlockSize, off%BlockSize
	if e, _, _, err := s.locate(ino, block); err != nil || e.At == 0 {
		return err
	}
	_, err := s.fill(ino, block, block+1, func(c claim) error {
		if c.fresh() {
			return errors.Join(c.carry(0, skip), c.carry(skip+end-off, BlockSize))
		}
		return writeFull(c.nowFD, make([]byte, end-off), c.now.At.offset()+skip)
	}, nil)
	return err
}

// Truncate sets the size of a regular file, and lets edit set its times.
// It may move the block in which the shorter of the two sizes ends.
// A failure may leave a hole in the part that was to be cut off.
func (s *Store) Truncate(ino uint64, size int64, edit func(*Attr)) error {
	if size > MaxFileSize {
		return unix.EFBIG
	}
	before, err := s.Stat(ino)
	if err == nil && size > before.Size {
		err = s.clearTail(ino, before.Size)
	}
	if err != nil {
		return err
	}
	err = s.update(func() error {
		var lost int64
		var err error
		if size <= before.Size { // Growth keeps the room that was allocated past the end.
			lost, err = s.unmap(ino, blocksFor(size), maxFileBlocks)
		}
		s.editAttr(ino, func(a *Attr) {
			if a.Blocks -= lost; err == nil {
				a.Size = size
			}
			edit(a)
		})
		return err
	})
	if err == nil && size < before.Size {
		_ = s.clearTail(ino, size) // Only a mapping sees the tail before growth clears it again.
	}
	return err
}

// Allocate makes sure of room for a file's bytes [off, end), and with grow
// makes it at least as long as end. It may move any of those blocks, and the last one.
func (s *Store) Allocate(ino uint64, off, end int64, grow bool, edit func(*Attr)) error {
	if end > MaxFileSize {
		return unix.EFBIG
	}
	a, err := s.Stat(ino)
	if err != nil {
		return err
	}
	if grow = grow && end > a.Size; grow {
		if err := s.Truncate(ino, end, edit); err != nil {
			return err
		}
	}
	if err = s.own(ino, off/BlockSize, blocksFor(end), true); err != nil && grow {
		_ = s.Truncate(ino, a.Size, edit) // The first failure is the one to report.
	}
	return err
}

// Punch makes zeros of a file's bytes [off, end), and a hole of the whole blocks
// among them. It leaves the size alone, and may move the blocks at either end.
func (s *Store) Punch(ino uint64, off, end int64, edit func(*Attr)) error {
	end = min(end, MaxFileSize)
	from, to := blocksFor(off), end/BlockSize
	// The whole blocks go first, since that needs no room.
	err := s.update(func() error {
		lost, err := s.unmap(ino, from, to)
		s.editAttr(ino, func(a *Attr) {
			a.Blocks -= lost
			edit(a)
		})
		return err
	})
	if err == nil {
		err = s.clearWithin(ino, off, min(end, from*BlockSize))
	}
	if err == nil && from <= to {
		err = s.clearWithin(ino, to*BlockSize, end)
	}
	return err
}

// own brings a file's blocks [from, to) into the top layer. With reserve, holes
// get room on the host too, since a write through a mapping cannot fail politely.
func (s *Store) own(ino uint64, from, to int64, reserve bool) (err error) {
	for err == nil && from < to {
		from, err = s.ownRun(ino, from, to, reserve)
	}
	return err
}

// ownRun is own for as many of the blocks as stay in one piece. It returns the block after them.
func (s *Store) ownRun(ino uint64, from, to int64, reserve bool) (int64, error) {
	c, err := s.fill(ino, from, to, func(c claim) error {
		if c.old.At != 0 || !reserve {
			return c.carry(0, c.now.bytes())
		}
		err := unix.Fallocate(c.nowFD, 0, c.now.At.offset(), c.now.bytes())
		if errors.Is(err, unix.EOPNOTSUPP) {
			return nil
		}
		return err
	}, nil)
	return c.now.after(), err
}

// Own brings the blocks that have a file's bytes [off, end) into the top layer,
// where they stay until it is sealed or settled, or they are cut off. If there is room it
// goes on towards ahead, as far as one [Window] with the last of them reaches.
// It returns the offset at which it stopped.
func (s *Store) Own(ino uint64, off, end, ahead int64) (int64, error) {
	last := blocksFor(end) - 1
	if err := s.own(ino, off/BlockSize, last, true); err != nil {
		return 0, err
	}
	after, err := s.ownRun(ino, last, blocksFor(ahead), true)
	if err != nil && ahead > end {
		after, err = s.ownRun(ino, last, last+1, true)
	}
	return after * BlockSize, err
}

// A Window is where some whole blocks of a file can be mapped from.
type Window struct {
	Layer uint32
	FD    int
	// Start is an offset in the file, and Offset the same place in the layer.
	Start, Offset, Length int64
	Writable              bool
}

// Window gives as much as lies in one piece around the block at off, within
// [from, to), and is known to be undamaged.
func (s *Store) Window(ino uint64, off, from, to int64) (Window, error) {
	var e placed
	var r source
	var hole, writable bool
	err := s.view(func() error {
		e = s.extent(ino, off/BlockSize).cut(from/BlockSize, to/BlockSize)
		if hole, writable = e.At == 0, s.space.writable(e.At); hole {
			e.span = span{addrOf(s.base.Root.At.layer(), 0), min(e.Blocks, zeroBlocks)}
		}
		r = s.source(e.At)
		if fd, ok := s.space.readOnly[e.At.layer()]; ok && e.At.layer() != s.space.top {
			r.fd = fd
		}
		return nil
	})
	sound := e.span
	if err == nil && hole {
		err = r.zeros()
	} else if err == nil {
		sound, err = r.mappable(e.span, e.At.plus(off/BlockSize-e.block))
	}
	if err != nil {
		return Window{}, err
	}
	start := e.block + int64(sound.At-e.At)
	return Window{sound.At.layer(), r.fd, start * BlockSize, sound.At.offset(), sound.bytes(), writable}, nil
}
