package store

const (
	// MaxFileSize is that of ext4.
	MaxFileSize   = 1 << 44
	maxFileBlocks = MaxFileSize / BlockSize

	// maxRecordOps, in bytes, splits the removal of a file in very many pieces
	// over several records of the journal.
	maxRecordOps = 256 << 10
)

// A placed is a run of a file's blocks. At is zero for a hole.
type placed struct {
	ino   uint64
	block int64
	span
}

func (e placed) after() int64 { return e.block + e.Blocks }
func (e placed) key() string  { return numberKey(e.ino, kindRun, uint64(e.after())) }

// cut gives the part of the run from one block of the file up to another.
func (e placed) cut(from, to int64) placed {
	from, to = max(from, e.block), min(to, e.after())
	if e.At != 0 {
		e.At = e.At.plus(from - e.block)
	}
	e.block, e.Blocks = from, to-from
	return e
}

func decodeExtent(k, value string) placed {
	s := decodeSpan(value)
	return placed{numberIn(k), int64(numberIn(k[keyPrefix:])) - s.Blocks, s}
}

func isRun(k string) bool { return len(k) > keyPrefix && k[keyPrefix-1] == kindRun }

func (n *node) eachExtent(visit func(placed)) {
	for _, it := range n.items {
		if n.level == 0 && isRun(it.key) {
			visit(decodeExtent(it.key, it.value))
		}
	}
}

// extent gives the whole run that has the block, or the hole from that block on.
func (s *Store) extent(ino uint64, block int64) placed {
	next := placed{block: maxFileBlocks}
	if k, value, ok := s.tree.first(key(ino, kindRun, ""), numberKey(ino, kindRun, uint64(block+1))); ok {
		next = decodeExtent(k, value)
	}
	if next.block <= block {
		return next
	}
	return placed{ino, block, span{Blocks: next.block - block}}
}

// unmap makes a hole of a file's blocks [from, to), and returns how many it
// removed. It stops part of the way if the host has no room for more journal.
func (s *Store) unmap(ino uint64, from, to int64) (blocks int64, err error) {
	for from < to && s.tree.err == nil {
		if len(s.journal.ops) > maxRecordOps {
			s.commit()
			if err := s.makeJournalRoom(); err != nil {
				return blocks, err
			}
		}
		e := s.extent(ino, from)
		blocks += s.cutOut(e, from, to)
		from = e.after()
	}
	return blocks, nil
}

// cutOut removes what a run has of its file's blocks [from, to), and returns how many that is.
func (s *Store) cutOut(e placed, from, to int64) int64 {
	if e.At == 0 {
		return 0
	}
	s.delete(e.key())
	for _, rest := range [...]placed{e.cut(0, from), e.cut(to, maxFileBlocks)} {
		if rest.Blocks > 0 {
			s.put(rest.key(), rest.encode())
		}
	}
	gone := e.cut(from, to)
	s.space.free(gone.span)
	s.space.used -= gone.bytes()
	return gone.Blocks
}

// remap puts a run in the place of whatever was there, and returns how many blocks the file gains.
func (s *Store) remap(e placed) int64 {
	gained := e.Blocks
	for block := e.block; block < e.after() && s.tree.err == nil; {
		old := s.extent(e.ino, block)
		gained -= s.cutOut(old, e.block, e.after())
		block = old.after()
	}
	s.space.used += e.bytes()
	if e.block > 0 {
		if before := s.extent(e.ino, e.block-1); before.At != 0 && before.end() == e.At {
			s.delete(before.key())
			e.block, e.span = before.block, span{before.At, before.Blocks + e.Blocks}
		}
	}
	s.put(e.key(), e.encode())
	return gained
}
