package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sort"

	"sbx/internal/sys/durable"
)

// keys are those from lo on and below hi.
type keys struct{ lo, hi string }

// allKeys ends above any inode's.
var allKeys = keys{"", "\xff"}

func (k keys) within(other keys) keys { return keys{max(k.lo, other.lo), min(k.hi, other.hi)} }
func (k keys) empty() bool            { return k.lo >= k.hi }

// A wreck is a damaged disk, with an index in memory that is made of what remains of its own.
//
// Blocks are never used twice, so the order of their addresses is that of time,
// and a layer still has many nodes that later ones replaced. Keys that the head
// no longer leads to are taken from the newest node that has their range.
type wreck struct {
	*Store
	files Files
	// lost is what the head does not lead to.
	lost []keys
	// strays are the nodes that a search of the layers found, oldest first.
	strays []stray
	// chains are the blocks at which that search found records of a journal.
	chains      []addr
	lostRecords bool
}

type stray struct {
	span
	keys
	// content says that it is part of a guest's file, which only looks like a node.
	content bool
}

// rebuild changes no file. The caller closes them.
func rebuild(ctx context.Context, dir string) (*wreck, error) {
	layers, err := listLayers(dir)
	if err != nil {
		return nil, err
	}
	w := &wreck{Store: &Store{}, lost: []keys{allKeys}}
	if w.files, err = openAny(dir, layers, os.O_RDONLY); err != nil {
		return nil, err
	}
	if err := w.fill(ctx); err != nil {
		w.files.Close()
		return nil, err
	}
	return w, nil
}

func (w *wreck) fill(ctx context.Context) error {
	if err := w.space.init(w.files.Layers, 0); err != nil {
		return err
	}
	w.tree.init(&w.space, span{})
	h, err := w.files.head()
	headless := errors.Is(err, ErrDamaged)
	if err != nil && !headless {
		return err
	}
	if w.base = h; !headless {
		w.lost = w.graft(h.Root, maxLevel, allKeys)
	}
	if len(w.lost) > 0 {
		if err := w.search(ctx); err != nil {
			return err
		}
		w.graftStrays()
	}
	if headless {
		w.replayChains()
	} else if h.Open {
		w.replayPast(h)
	}
	_ = w.tree.takeError() // The journal may name blocks that are gone, which a read of them reports.
	w.space.sums = w.tree.stretches()
	w.nextIno = max(w.nextIno, h.NextIno, RootIno+1)
	w.tree.each("", "", func(k, _ string) bool {
		w.nextIno = max(w.nextIno, numberIn(k)+1)
		return true
	})
	return context.Cause(ctx)
}

// graft copies some keys from under a stored node, and gives those that it could not reach.
func (w *wreck) graft(at span, above int, want keys) (lost []keys) {
	n, err := readNode(w.space.fd(at.At), at, above)
	if err != nil {
		return []keys{want}
	}
	for i, it := range n.items {
		if n.level == 0 {
			if it.key >= want.lo && it.key < want.hi && len(it.key) >= keyPrefix {
				w.take(it)
			}
			continue
		}
		part := want
		if i+1 < len(n.items) {
			part.hi = min(want.hi, n.items[i+1].key)
		}
		if !part.empty() {
			lost = append(lost, w.graft(decodeSpan(it.value), n.level, part)...)
			want.lo = part.hi
		}
	}
	return lost
}

func (w *wreck) take(it item) {
	w.tree.put(it.key, it.value)
	if isRun(it.key) {
		w.markContent(decodeSpan(it.value))
	}
}

func (w *wreck) markContent(run span) {
	for i := w.strayAt(run.At); i < len(w.strays) && w.strays[i].At < run.end(); i++ {
		w.strays[i].content = true
	}
}

func (w *wreck) strayAt(a addr) int {
	return sort.Search(len(w.strays), func(i int) bool { return w.strays[i].At >= a })
}

// search looks at the start of every block.
func (w *wreck) search(ctx context.Context) error {
	b := make([]byte, readBlocks*BlockSize)
	for _, l := range w.files.Layers {
		if err := durable.EachExtent(l.File, func(offset, length int64) error {
			for part := range parts([]span{{addrOf(l.Number, offset/BlockSize), blocksFor(length)}}) {
				n, _ := l.File.ReadAt(b[:part.bytes()], part.At.offset()) // What cannot be read has no nodes to give.
				for i := range int64(n / BlockSize) {
					w.consider(part.At.plus(i), b[i*BlockSize:][:BlockSize])
				}
			}
			return context.Cause(ctx)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (w *wreck) consider(at addr, block []byte) {
	// A node and a record both have their length here.
	length := int64(le.Uint32(block[4:]))
	if length < nodeHeader || length > maxNodeBlocks*BlockSize {
		return
	}
	n, err := readNode(w.space.fd(at), span{at, blocksFor(length)}, maxLevel)
	if err != nil {
		if op := block[recordHeader]; op == opPut || op == opDelete || op == opJump {
			w.chains = append(w.chains, at)
		}
		return
	}
	if len(n.items) == 0 {
		return
	}
	first, last := n.items[0], n.items[len(n.items)-1]
	s := stray{span: n.home, keys: keys{first.key, last.key + "\x00"}}
	if n.level > 0 {
		if i := w.strayAt(decodeSpan(first.value).At); i < len(w.strays) && w.strays[i].span == decodeSpan(first.value) {
			s.lo = w.strays[i].lo
		}
		if i := w.strayAt(decodeSpan(last.value).At); i < len(w.strays) && w.strays[i].span == decodeSpan(last.value) {
			s.hi = w.strays[i].hi
		}
	}
	w.strays = append(w.strays, s)
}

func (w *wreck) graftStrays() {
	for _, e := range w.runs() {
		w.markContent(e.span)
	}
	gaps := w.lost
	for i := len(w.strays) - 1; i >= 0; i-- {
		s := w.strays[i]
		var left []keys
		for _, gap := range gaps {
			if part := gap.within(s.keys); part.empty() || s.content {
				left = append(left, gap)
			} else {
				left = append(append(append(left, keys{gap.lo, part.lo}), w.graft(s.span, maxLevel, part)...), keys{part.hi, gap.hi})
			}
		}
		gaps = slices.DeleteFunc(left, keys.empty)
	}
}

func (w *wreck) segment(at addr) []byte {
	b, _ := io.ReadAll(w.segmentReader(at)) // It may be cut short.
	return b
}

// replayPast is replay, but goes on after a record that is damaged.
func (w *wreck) replayPast(h head) {
	boot, _ := BootID() // Without it, only what is on stable storage counts.
	limit := h.Synced
	if boot == h.Boot {
		limit = allRecords
	}
	applied, _ := w.replayFrom(h.Journal, h.Seed, limit)
	w.lostRecords = w.lostRecords || applied < h.Synced && h.Synced != allRecords
}

// replayChains replays the journal that follows the newest node, without the
// seed that the head had. The second record's checksum confirms the first one's place.
func (w *wreck) replayChains() {
	var after addr
	for _, s := range w.strays {
		if !s.content {
			after = s.At
		}
	}
	for _, at := range w.chains {
		if at <= after {
			continue
		}
		b := w.segment(at)
		if first, ok := leadsOn(b); ok {
			w.apply(first)
			_, after = w.replayRecords(b[len(first):], at, le.Uint32(first), allRecords)
		}
	}
}

func (w *wreck) replayFrom(at addr, sum uint32, limit uint64) (applied uint64, last addr) {
	return w.replayRecords(w.segment(at), at, sum, limit)
}

func (w *wreck) replayRecords(b []byte, at addr, sum uint32, limit uint64) (applied uint64, last addr) {
	for applied < limit && len(b) > 0 {
		record, ok := readRecord(bytes.NewReader(b), sum)
		if !ok {
			b, sum = resume(b)
			w.lostRecords = w.lostRecords || len(b) > 0
			continue
		}
		applied, sum, b = applied+1, le.Uint32(record), b[len(record):]
		if next := w.apply(record); next > at {
			at, b = next, w.segment(next)
		}
	}
	return applied, at
}

// leadsOn gives the record at the start of b if the next one's checksum starts from its own.
func leadsOn(b []byte) (record []byte, ok bool) {
	end := recordEnd(b)
	if end == 0 || recordEnd(b[end:]) == 0 {
		return nil, false
	}
	_, ok = readRecord(bytes.NewReader(b[end:]), le.Uint32(b))
	return b[:end], ok
}

// recordEnd is zero unless b starts with what could be a record.
func recordEnd(b []byte) int {
	if len(b) <= recordHeader {
		return 0
	}
	end, op := recordHeader+int(le.Uint32(b[4:])), b[recordHeader]
	if end == recordHeader || end > len(b) || op != opPut && op != opDelete && op != opJump {
		return 0
	}
	return end
}

// resume finds the next record that can be checked, and the seed to check it with.
func resume(b []byte) ([]byte, uint32) {
	for ; len(b) > 0; b = b[1:] {
		if record, ok := leadsOn(b); ok {
			return b[len(record):], le.Uint32(record)
		}
	}
	return nil, 0
}

// doubts says whether some of an inode's keys are among those that the head does not lead to.
func (w *wreck) doubts(ino uint64) bool {
	own := keys{key(ino, kindAttr, ""), key(ino, kindXattr+1, "")}
	return slices.ContainsFunc(w.lost, func(k keys) bool { return !k.within(own).empty() })
}

func (w *wreck) runs() (runs []placed) {
	w.tree.each("", "", func(k, value string) bool {
		if isRun(k) {
			runs = append(runs, decodeExtent(k, value))
		}
		return true
	})
	sortRuns(runs)
	return runs
}
