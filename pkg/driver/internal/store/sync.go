package store

import (
	"errors"
	"maps"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// syncEvery bounds what a guest that never syncs loses with the host.
	syncEvery = 30 * time.Second
	// maxFreedBytes may wait for a sync before the host gets them back.
	maxFreedBytes = 64 << 20
	// allRecords in a head's Synced stands for however many records there are. Clones of the first format have it.
	allRecords = math.MaxUint64
)

// activate readies the disk for changes.
func (s *Store) activate() error {
	if s.broken != nil || s.active {
		return s.broken
	}
	// Nothing else writes the head now: Sync has no work while inactive.
	crashed := s.base.Open
	if crashed {
		if err := s.tree.write(); err != nil {
			return err
		}
	}
	segment, err := s.space.take(segmentBlocks)
	if err != nil {
		return err
	}
	h := s.headAt(segment, newSeed())
	if crashed {
		err = flushAll(s.space.fds)
	}
	// After a clean stop the new head names nothing new, so it can wait for a flush.
	if err == nil {
		err = s.writeHead(h, s.space.copyFD(), crashed)
	}
	if errors.As(err, new(lostWrites)) {
		s.broken = err
	}
	if err != nil {
		return err
	}
	s.base, s.active = h, true
	s.journal.start(s.space.fd(segment.At), segment, h.Seed)
	s.space.synced = s.space.next
	if crashed {
		s.tree.retired = nil
		// Damage stops the sweep, and shows when the damaged files are used.
		_ = s.sweepTop(segment.At)
	}
	return nil
}

func (s *Store) headAt(journal span, seed uint32) head {
	return head{
		Format: Format, Root: s.tree.root.home, NextIno: s.nextIno, Used: s.space.used, Image: s.base.Image,
		Open: true, Journal: journal.At, Seed: seed, Boot: s.opts.Boot,
	}
}

// closed is the head of a disk that has the checkpoint and no journal.
func (h head) closed() head {
	return head{Format: h.Format, Root: h.Root, NextIno: h.NextIno, Used: h.Used, Image: h.Image}
}

// checkpoint stores the tree and starts a new segment of the journal, in a new
// top layer if one is given. The head goes on naming the old checkpoint, whose
// journal leads into the new segment, until the next Sync.
func (s *Store) checkpoint(top *Layer) error {
	if err := s.journal.flush(); err != nil {
		return err
	}
	if err := s.tree.write(); err != nil {
		return err
	}
	before := s.space
	if top != nil {
		s.space.setTop(*top, 0)
	}
	segment, err := s.space.take(segmentBlocks)
	if err == nil {
		err = s.journal.jump(segment, s.nextIno, s.space.used)
	}
	if err != nil {
		if top != nil {
			s.space = before
			delete(s.space.fds, top.Number)
			delete(s.space.unflushed, top.Number)
		}
		return err
	}
	if top != nil {
		if h, err := readHead(s.headFile); err == nil {
			writeCopy(s.space.copyFD(), h)
		}
		s.sealed = before
	}
	s.space.superseded = append(append(s.space.superseded, s.journal.segment), s.tree.retired...)
	s.tree.retired = nil
	s.base = s.headAt(segment, s.journal.sum)
	s.journal.start(s.space.fd(segment.At), segment, s.base.Seed)
	s.changed()
	return nil
}

// changed sees to it that a Sync follows.
func (s *Store) changed() {
	switch {
	case s.space.freedBytes > maxFreedBytes:
		s.space.freedBytes = 0
		s.syncSoon(0)
	case !s.unsynced:
		s.syncSoon(syncEvery)
	}
	s.unsynced = true
}

func (s *Store) syncSoon(wait time.Duration) {
	if s.flusher == nil {
		// A failure leaves the work for the guest's own next sync to report.
		s.flusher = time.AfterFunc(wait, func() { _ = s.Sync() })
	} else {
		s.flusher.Reset(wait)
	}
}

// Sync puts all that was written before it on stable storage, and gives the
// host back the blocks that are no longer needed. Other calls go on meanwhile.
func (s *Store) Sync() error {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	s.mu.Lock()
	f, err := s.beginFlush()
	s.mu.Unlock()
	if f == nil {
		return err
	}
	err = f.run(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endFlush(f, err)
}

// A flush is the work of one Sync.
type flush struct {
	head     head
	newHead  bool
	copyFD   int
	fds      map[uint32]int
	layers   map[uint32]int // those with writes to flush
	freed    []span
	obsolete []span
	synced   addr
}

func (s *Store) beginFlush() (*flush, error) {
	if s.broken != nil || !s.active {
		return nil, s.broken
	}
	if err := s.journal.flush(); err != nil {
		return nil, err
	}
	p := &s.space
	f := &flush{
		head: s.base, newHead: s.unsynced, copyFD: p.copyFD(), fds: maps.Clone(p.fds), layers: map[uint32]int{},
		freed: p.freed, obsolete: p.superseded, synced: p.synced,
	}
	f.head.Synced = s.journal.records
	for number := range p.unflushed {
		f.layers[number] = p.fds[number]
	}
	p.freed, p.freedBytes, p.superseded, p.synced = nil, 0, nil, p.next
	p.unflushed = map[uint32]bool{p.top: true} // Mapped pages change unannounced.
	s.unsynced = false
	return f, nil
}

func (f *flush) run(s *Store) error {
	// No head has ever led to blocks taken since the last flush. Punching them
	// first saves writing out files that are already deleted.
	for _, dead := range merged(f.freed) {
		if dead.At >= f.synced {
			punch(f.fds[dead.At.layer()], dead)
		} else {
			f.obsolete = append(f.obsolete, dead)
		}
	}
	if err := flushAll(f.layers); err != nil {
		return err
	}
	if f.newHead {
		if err := s.writeHead(f.head, f.copyFD, true); err != nil {
			return err
		}
	}
	for _, dead := range merged(f.obsolete) {
		punch(f.fds[dead.At.layer()], dead)
	}
	return nil
}

func (s *Store) endFlush(f *flush, err error) error {
	if err == nil {
		return nil
	}
	if !NeedsRoom(err) {
		s.broken = err
	}
	s.space.superseded = append(s.space.superseded, f.obsolete...)
	for number := range f.layers {
		s.space.unflushed[number] = true
	}
	s.changed()
	return err
}

// lostWrites is a failure of fdatasync. Linux may drop the pages that it failed
// to write and says so only once, so a second try that succeeds proves nothing.
type lostWrites struct{ error }

func (e lostWrites) Unwrap() error { return e.error }

// NeedsRoom reports whether a call that failed so can succeed once the host has more room.
func NeedsRoom(err error) bool {
	return (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && !errors.As(err, new(lostWrites))
}

func datasync(fd int) error {
	if err := unix.Fdatasync(fd); err != nil {
		return lostWrites{err}
	}
	return nil
}

func flushAll(fds map[uint32]int) error {
	for _, fd := range fds {
		if err := datasync(fd); err != nil {
			return err
		}
	}
	return nil
}

// copyFD is the layer that takes the copy of the head, or -1.
func (p *space) copyFD() int {
	if !p.copies {
		return -1
	}
	return p.fds[p.top]
}

func (s *Store) writeHead(h head, copyFD int, flush bool) error {
	fd := int(s.headFile.Fd())
	err := writeFull(fd, h.encode(), 0)
	if err == nil && flush {
		err = datasync(fd)
	}
	if err == nil {
		writeCopy(copyFD, h)
	}
	return err
}

// Settle leaves the disk on stable storage with no journal to replay, and with
// checksums of all its contents. No other call may be under way and nothing may
// be mapped. The next change opens a new journal.
func (s *Store) Settle() error {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil || !s.active && !s.base.Open {
		return s.broken
	}
	if err := s.activate(); err != nil {
		return err
	}
	if err := s.checkpoint(nil); err != nil {
		return err
	}
	sums, err := s.space.sum(s.base.Root)
	if err == nil && sums.Blocks > 0 {
		s.adopt(sums)
		s.commit()
		err = s.checkpoint(nil)
	}
	if err != nil {
		return err
	}
	f, err := s.beginFlush()
	if f == nil {
		return err
	}
	f.head = f.head.closed()
	if err := s.endFlush(f, f.run(s)); err != nil {
		return err
	}
	s.base, s.active = f.head, false
	return nil
}
