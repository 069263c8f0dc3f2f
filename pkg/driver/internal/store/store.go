// Package store is the file system on a gVisor workspace's disk. A Firecracker
// workspace has one for each drive, with the drive's image as its only file.
//
// A disk is a directory of numbered layer files and a head. The highest layer
// takes all writes. The others are sealed, and disks share them by hard links.
// File contents are runs of blocks in any layer. Everything else (names,
// owners, modes, links, where the blocks are) is in one copy-on-write B+ tree,
// whose nodes are blocks too. So sealing the top layer is a snapshot, and
// nothing that a guest makes is a link, a device or a setuid file to the host.
//
// Each change to the tree is appended to a journal before its call returns,
// which is enough to survive the death of the process. The head names the last
// checkpoint of the tree and how much of the journal is on stable storage,
// which is what survives the death of the host.
//
// Blocks are never used twice. Freed ones are punched out of the top layer.
//
// Nodes, records and the head have checksums from the start. Contents get theirs
// when the top layer is sealed or settled, and are copied to be changed after that.
package store

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Options are the limits and surroundings of an open store.
type Options struct {
	// Boot identifies this boot of the host. See [BootID].
	Boot [16]byte
	// Limit is how many bytes may be added to the image. Zero means any number.
	Limit int64
	// Reserve is how many bytes to leave free on the host's file system.
	Reserve int64
	// Buffered lets changes wait in memory for a Sync, so that the death of the process loses them.
	// That suits a drive, whose guest's own cache dies with it.
	Buffered bool
}

// A Store is an open disk. Its methods may be called at once, except that a
// call that changes a file's contents or size excludes all others on those
// contents. Failures that a guest should see are a bare [unix.Errno].
type Store struct {
	opts     Options
	headFile *os.File

	// syncMu is held across writing the head and punching, and comes before mu.
	syncMu sync.Mutex

	mu      sync.Mutex
	tree    tree
	space   space
	journal journal
	// base is the last checkpoint, whether or not the head names it yet.
	base    head
	nextIno uint64
	// began is the space as it was before the current group of changes.
	began struct {
		used  int64
		freed int
	}
	// replayed counts the records that Open found.
	replayed uint64
	// active says that base has a journal that this process may append to.
	active bool
	// changes counts the guest's. See [Store.Changes].
	changes uint64
	// unsynced says that something changed since the last Sync began.
	unsynced bool
	flusher  *time.Timer
	// sealed is the space of the last top layer, from Seal until Finish.
	sealed space
	// folded holds the layers that the tree no longer leads to.
	folded map[uint32]bool
	// broken refuses all further work, because memory and disk may disagree.
	broken error

	known known
}

// Open reads a disk, and writes nothing until the first change.
func Open(files Files, opts Options) (*Store, error) {
	h, err := files.head()
	if err != nil {
		return nil, err
	}
	s := &Store{opts: opts, headFile: files.Head, base: h, nextIno: h.NextIno}
	if err := s.space.init(files.Layers, opts.Reserve); err != nil {
		return nil, err
	}
	s.space.used = h.Used
	s.tree.init(&s.space, h.Root)
	if h.Open {
		s.replay()
	}
	s.space.sums = s.tree.stretches()
	if err := s.tree.takeError(); err != nil {
		return nil, err
	}
	return s, nil
}

// Close stops background work and waits for it. The caller closes the files.
// Without [Store.Settle] first, the next Open finds what a crash would leave.
func (s *Store) Close() {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = os.ErrClosed
	if s.flusher != nil {
		s.flusher.Stop()
	}
}

// view runs a call that changes nothing.
func (s *Store) view(read func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return s.broken
	}
	err := read()
	s.tree.shed()
	if damage := s.tree.takeError(); damage != nil {
		return damage
	}
	return err
}

// update runs a call whose changes are kept all together or not at all.
// Its function makes every check before its first change.
func (s *Store) update(change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.activate(); err != nil {
		return err
	}
	if err := s.makeJournalRoom(); err != nil {
		return err
	}
	s.begin()
	s.tree.keepUndo = true
	err := change()
	s.tree.keepUndo = false
	if damage := s.tree.takeError(); damage != nil {
		// A damaged node must not cost the guest the files that are in others.
		s.journal.ops, s.space.used, s.space.freed = s.journal.ops[:0], s.began.used, s.space.freed[:s.began.freed]
		if s.tree.rollBack() != nil {
			s.broken = damage
		}
		return damage
	}
	s.commit()
	return err
}

// begin marks the point to which a group of changes is rolled back.
func (s *Store) begin() {
	s.tree.undo, s.began.used, s.began.freed = s.tree.undo[:0], s.space.used, len(s.space.freed)
}

// makeJournalRoom comes before each record, which must fit in a quarter of a segment.
func (s *Store) makeJournalRoom() error {
	if !s.journal.overfull() {
		return nil
	}
	return s.checkpoint(nil)
}

// commit ends a group of changes. If the host has no room for the record, it
// waits in memory: growth is refused meanwhile, and Sync reports the failure.
func (s *Store) commit() {
	if len(s.journal.ops) == 0 {
		return
	}
	s.journal.seal(s.nextIno, s.space.used)
	s.begin()
	if s.flushJournal() == nil && (s.journal.full() || s.tree.dirty > maxDirtyNodes) {
		_ = s.checkpoint(nil) // The journal has room to go on, and the next commit tries again.
	}
	s.tree.shed()
	s.changed()
}

// flushJournal writes the records that may not wait.
func (s *Store) flushJournal() error {
	if s.opts.Buffered && len(s.journal.backlog) < maxBuffered {
		return nil
	}
	return s.journal.flush()
}

const maxBuffered = 32 << 10

// Changes grows with the first change after a Seal, whatever that is, and with most others.
func (s *Store) Changes() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changes
}

func (s *Store) put(key, value string) {
	s.changes++
	s.journal.put(key, value)
	s.space.used += s.tree.put(key, value)
}

func (s *Store) delete(key string) {
	s.changes++
	s.journal.delete(key)
	s.space.used += s.tree.delete(key)
}

// admit says whether the disk may grow by so many bytes.
func (s *Store) admit(bytes int64) error {
	if s.opts.Limit > 0 && s.space.used+bytes > s.base.Image+s.opts.Limit {
		return unix.ENOSPC
	}
	if err := s.flushJournal(); err != nil {
		return err
	}
	if !s.space.hostAdmits(bytes) {
		s.syncSoon(0) // Freed blocks may be waiting to be punched.
		return unix.ENOSPC
	}
	return nil
}

// overdraft is how far an overlay's whiteouts and opaque marks may take a disk past its limit.
const overdraft = 64 << 20

// admitMark is admit for those. gVisor's overlay makes them once it has removed
// or renamed a file, and panics if it cannot. On a full host they wait in
// memory, as that removal does.
func (s *Store) admitMark(bytes int64) error {
	if s.opts.Limit > 0 && s.space.used+bytes > s.base.Image+s.opts.Limit+overdraft {
		return unix.ENOSPC
	}
	return nil
}

// Usage gives the size of the disk and the bytes that can still be written.
func (s *Store) Usage() (total, free int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	total = s.base.Image + s.opts.Limit
	return total, max(0, min(total-s.space.used, s.space.hostRoom()))
}

// ErrDamaged means that the disk's files are not what was written to them.
var ErrDamaged = errors.New("the disk is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
