package store

import (
	"bufio"
	"hash/crc32"
	"io"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

const (
	// A segment of the journal ends with a checkpoint once it has segmentFull
	// bytes. The rest of its blocks are for when the host has no room for that.
	segmentFull   = 2 << 20
	segmentBlocks = 1024

	recordHeader = 24 // checksum, length, next inode number, bytes used
	// jumpRoom at the end of a segment is kept for the record that leads out of it.
	jumpRoom = 256

	opPut    = 'p'
	opDelete = 'd'
	opJump   = 'j' // The journal goes on in another segment.
)

// journal appends records to a segment. Each checksum starts from the one
// before, so a record counts only in its own place in its own journal.
type journal struct {
	fd      int
	segment span
	written int64
	sum     uint32
	records uint64
	// ops is the record being made, and backlog the whole ones not yet written.
	ops, backlog []byte
}

func (j *journal) start(fd int, segment span, seed uint32) {
	j.fd, j.segment, j.sum, j.written, j.records = fd, segment, seed, 0, 0
}

func (j *journal) put(key, value string) { j.ops = appendPair(append(j.ops, opPut), key, value) }
func (j *journal) delete(key string)     { j.ops = appendPair(append(j.ops, opDelete), key, "") }

func (j *journal) full() bool { return j.written >= segmentFull }

func (j *journal) overfull() bool {
	return j.written+int64(len(j.backlog)) >= j.segment.bytes()*3/4
}

func (j *journal) seal(nextIno uint64, used int64) {
	start := len(j.backlog)
	b := le.AppendUint32(j.backlog, 0)
	b = le.AppendUint32(b, uint32(len(j.ops)))
	b = le.AppendUint64(b, nextIno)
	b = le.AppendUint64(b, uint64(used))
	b = append(b, j.ops...)
	j.sum = crc32.Update(j.sum, crc32.IEEETable, b[start+4:])
	le.PutUint32(b[start:], j.sum)
	j.backlog, j.ops = b, j.ops[:0]
	j.records++
}

func (j *journal) flush() error { return j.flushWithin(j.segment.bytes() - jumpRoom) }

// flushWithin writes nothing past limit, since what follows a segment is files' contents.
func (j *journal) flushWithin(limit int64) error {
	if len(j.backlog) > 0 && j.written+int64(len(j.backlog)) > limit {
		return unix.ENOSPC
	}
	if err := writeFull(j.fd, j.backlog, j.segment.At.offset()+j.written); err != nil {
		return err
	}
	j.written += int64(len(j.backlog))
	j.backlog = j.backlog[:0]
	return nil
}

// jump links the flushed journal to the segment that is to follow it.
func (j *journal) jump(to span, nextIno uint64, used int64) error {
	before := *j
	j.ops = appendPair(append(j.ops, opJump), "", to.encode())
	j.seal(nextIno, used)
	err := j.flushWithin(j.segment.bytes())
	if err != nil {
		*j = before
	}
	return err
}

// newSeed keeps a new journal from running on into the records of a lost one.
func newSeed() uint32 { return rand.Uint32() }

// replay applies the journal to the checkpoint in the head.
func (s *Store) replay() {
	// Only the death of the host excuses a journal that is not there.
	if s.base.Boot == s.opts.Boot && s.space.beyond(span{s.base.Journal, 1}) && s.tree.err == nil {
		s.tree.err = damaged("%s is missing or cut short", layerName(s.base.Journal.layer()))
	}
	r := s.segmentReader(s.base.Journal)
	sum := s.base.Seed
	for n := uint64(0); n < s.base.Synced || s.base.Boot == s.opts.Boot; n++ {
		record, ok := readRecord(r, sum)
		if !ok {
			if n < s.base.Synced && s.base.Synced != allRecords && s.tree.err == nil {
				s.tree.err = damaged("its journal in %s ends after %d of %d records", layerName(s.base.Journal.layer()), n, s.base.Synced)
			}
			return
		}
		sum, s.replayed = le.Uint32(record), n+1
		if next := s.apply(record); next != 0 {
			r = s.segmentReader(next)
		}
	}
}

// apply makes the changes of a record, and gives the segment that it jumps to, if it does.
func (s *Store) apply(record []byte) (next addr) {
	s.nextIno, s.space.used = le.Uint64(record[8:]), int64(le.Uint64(record[16:]))
	for ops := string(record[recordHeader:]); ops != ""; {
		key, value, rest, _ := cutPair(ops[1:])
		switch ops[0] {
		case opPut:
			s.tree.put(key, value)
			// Such blocks would be handed out again, and the file would show another's contents.
			if isRun(key) && s.space.beyond(decodeSpan(value)) && s.tree.err == nil {
				s.tree.err = damaged("%s is missing or cut short", layerName(decodeSpan(value).At.layer()))
			}
		case opDelete:
			s.tree.delete(key)
		case opJump:
			next = decodeSpan(value).At
		}
		ops = rest
	}
	return next
}

func readRecord(r io.Reader, sum uint32) ([]byte, bool) {
	b := make([]byte, recordHeader)
	if _, err := io.ReadFull(r, b); err != nil {
		return nil, false
	}
	length := le.Uint32(b[4:])
	if length == 0 || length > segmentBlocks*BlockSize {
		return nil, false
	}
	b = append(b, make([]byte, length)...)
	_, err := io.ReadFull(r, b[recordHeader:])
	return b, err == nil && crc32.Update(sum, crc32.IEEETable, b[4:]) == le.Uint32(b)
}

func (s *Store) segmentReader(at addr) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(descriptor(s.space.fd(at)), at.offset(), segmentBlocks*BlockSize), 64<<10)
}

type descriptor int

func (fd descriptor) ReadAt(b []byte, off int64) (int, error) {
	n, err := unix.Pread(int(fd), b, off)
	if err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}
