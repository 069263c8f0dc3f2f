package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"
)

const (
	// Every foldEvery layers, the smallest are folded into the top one as long
	// as that copies no more than foldBytes. So a long lineage keeps few
	// layers, and a snapshot never copies a large one.
	foldEvery = 16
	foldBytes = 32 << 20
)

// A Capture is a disk as of one instant: a head, and the layers under it.
type Capture struct {
	Head   []byte   `json:"head"`
	Layers []uint32 `json:"layers"`
}

// Seal ends the writes to the top layer and goes on in the empty layer top.
// No other call may be under way and nothing may be mapped. [Store.Finish] must follow.
func (s *Store) Seal(top Layer) (Capture, error) {
	s.mu.Lock()
	changes, err := s.changes, s.activate()
	s.mu.Unlock()
	if err == nil && top.Number%foldEvery == 0 {
		// A damaged block stays where it is, and must not prevent the capture.
		if err = s.fold(); errors.Is(err, ErrDamaged) {
			err = nil
		}
	}
	if err != nil {
		return Capture{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes = changes // A fold changes no file.
	layers := slices.DeleteFunc(slices.Sorted(maps.Keys(s.space.fds)), func(n uint32) bool { return s.folded[n] })
	if err := s.checkpoint(&top); err != nil {
		return Capture{}, err
	}
	return Capture{s.base.closed().encode(), layers}, nil
}

// Finish gives the layer that Seal ended its checksums, while other calls go on,
// and syncs. Then the capture that it returns can be shared, and this disk
// needs no layers but the capture's and the top one.
func (s *Store) Finish(c Capture) (Capture, error) {
	h, err := decodeHead(c.Head)
	if err != nil {
		return c, err
	}
	s.mu.Lock()
	sealed := s.sealed
	sealed.fds = maps.Clone(s.space.fds)
	s.mu.Unlock()
	sums, err := sealed.sum(h.Root)
	if err == nil && sums.Blocks > 0 {
		// The capture's tree and this disk's have parted, so each is told of the table.
		var captured tree
		captured.init(&sealed, h.Root)
		captured.put(sums.key(), sums.value())
		if err = captured.takeError(); err == nil {
			err = captured.write()
		}
		h.Root = captured.root.home
	}
	if err != nil {
		return c, err
	}
	s.syncMu.Lock() // A Sync from before the Seal may be about to write its own copy.
	writeCopy(sealed.copyFD(), h)
	s.syncMu.Unlock()
	if err := s.update(func() error {
		s.space.unflushed[sealed.top] = true
		s.adopt(sums)
		return nil
	}); err != nil {
		return c, err
	}
	return Capture{h.encode(), c.Layers}, s.Sync()
}

// Forget lets go of a layer that a synced capture left out, so that its file can be closed.
func (s *Store) Forget(layer uint32) {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.space.fds, layer)
	delete(s.space.readOnly, layer)
	delete(s.folded, layer)
	s.space.sums = slices.DeleteFunc(s.space.sums, func(t stretch) bool { return t.At.layer() == layer })
}

// fold moves what is left in the smallest sealed layers to the top one.
func (s *Store) fold() error {
	var moves []placed
	victims := map[uint32]bool{}
	err := s.update(func() error {
		live := map[uint32]int64{}
		extents := map[uint32][]placed{}
		s.tree.visit(s.tree.root, func(n *node) bool {
			live[n.home.At.layer()] += n.home.bytes()
			n.eachExtent(func(e placed) {
				layer := e.At.layer()
				if live[layer] += e.bytes(); live[layer] <= foldBytes {
					extents[layer] = append(extents[layer], e)
				}
			})
			return false
		})
		layers := slices.SortedFunc(maps.Keys(s.space.fds), func(a, b uint32) int { return cmp.Compare(live[a], live[b]) })
		budget := min(foldBytes, max(0, s.space.hostRoom()))
		for _, layer := range layers {
			if layer != s.space.top && live[layer] <= budget {
				budget -= live[layer]
				victims[layer] = true
				moves = append(moves, extents[layer]...)
			}
		}
		return nil
	})
	for i := 0; err == nil && i < len(moves); i++ {
		e := moves[i]
		err = s.own(e.ino, e.block, e.block+e.Blocks, false)
	}
	if err != nil {
		return err
	}
	return s.update(func() error {
		s.tree.visit(s.tree.root, func(n *node) bool { return victims[n.home.At.layer()] })
		if s.tree.err != nil {
			return nil
		}
		s.folded = victims
		for _, t := range s.tree.stretches() {
			if victims[t.At.layer()] {
				s.journal.delete(t.key())
				s.tree.delete(t.key())
			}
		}
		return nil
	})
}

// visit shows every node to see, and makes dirty those for which it returns true.
func (t *tree) visit(n *node, see func(*node) bool) {
	dirty := see(n)
	for i := 0; n.level > 0 && i < len(n.items); i++ {
		child := t.child(n, i)
		if t.visit(child, see); child.dirty() {
			dirty = true
		} else {
			n.items[i].child = nil
		}
	}
	if dirty {
		t.touch(n)
	}
}
