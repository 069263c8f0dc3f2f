package store

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// Every foldEvery layers, the smallest are folded into the top one as long
	// as that copies no more than foldBytes. So a long lineage keeps few
	// layers, and a snapshot never copies a large one.
	foldEvery = 16
	foldBytes = 32 << 20
	// minSlack is the waste that makes a sweep of sealed layers worth its time.
	minSlack = 32 << 20
)

// A Capture is a disk as of one instant: a head, and the layers under it.
type Capture struct {
	Head   []byte   `json:"head"`
	Layers []uint32 `json:"layers"`
}

// Seal ends the writes to the top layer and goes on in the empty layer top.
// No other call may be under way and nothing may be mapped. Once a Sync has
// followed, the capture can be shared, and this disk needs no layers but the
// capture's and top.
func (s *Store) Seal(top Layer) (Capture, error) {
	s.mu.Lock()
	err := s.activate()
	s.mu.Unlock()
	if err == nil && top.Number%foldEvery == 0 {
		err = s.fold()
	}
	if err != nil {
		return Capture{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	layers := slices.DeleteFunc(slices.Sorted(maps.Keys(s.space.fds)), func(n uint32) bool { return s.folded[n] })
	if err := s.checkpoint(&top); err != nil {
		return Capture{}, err
	}
	s.captured = true
	return Capture{s.base.closed().encode(), layers}, nil
}

// Forget lets go of a layer that a synced capture left out, so that its file can be closed.
func (s *Store) Forget(layer uint32) {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.space.fds, layer)
	delete(s.folded, layer)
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
		if s.tree.err == nil {
			s.folded = victims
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

// Reclaim gives the host back what this disk no longer needs of the given
// sealed layers, which are writable and belonged to no other disk when it was opened. Other calls go
// on meanwhile, except for Sync.
func (s *Store) Reclaim(layers []uint32) error {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	// Whatever the head on the host leads to must stay, and all that later
	// states use of a sealed layer, they inherit from that one. Its journal is
	// in the top layer once the disk is active.
	s.mu.Lock()
	var err error
	if s.base.Open {
		err = s.activate()
	}
	fds, used, shared := maps.Clone(s.space.fds), s.space.used, s.captured
	s.mu.Unlock()
	if err != nil || shared {
		return err
	}
	ends, slack := map[uint32]addr{}, -used
	for number, fd := range fds {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		slack += st.Blocks * 512
		if slices.Contains(layers, number) {
			ends[number] = addrOf(number, blocksFor(st.Size))
		}
	}
	if len(ends) == 0 || slack < minSlack {
		return nil
	}
	h, err := readHead(s.headFile)
	if err != nil {
		return err
	}
	return sweep(fds, h.Root, slices.Min(layers), ends)
}

// sweep punches all that the stored tree at root does not use, out of each
// layer in ends up to the given address. Oldest is the lowest of those layers.
func sweep(fds map[uint32]int, root span, oldest uint32, ends map[uint32]addr) error {
	var live []span
	keep := func(s span) {
		if _, ok := ends[s.At.layer()]; ok {
			live = append(live, s)
		}
	}
	var walk func(at span, above int) error
	walk = func(at span, above int) error {
		if at.At.layer() < oldest {
			return nil // A node leads to no layer above its own.
		}
		n, err := readNode(fds[at.At.layer()], at, above)
		if err != nil {
			return err
		}
		keep(at)
		n.eachExtent(func(e placed) { keep(e.span) })
		for i := 0; err == nil && n.level > 0 && i < len(n.items); i++ {
			err = walk(decodeSpan(n.items[i].value), n.level)
		}
		return err
	}
	if err := walk(root, maxLevel); err != nil {
		return err
	}
	for _, end := range ends {
		live = append(live, span{At: end})
	}
	var from addr
	for _, s := range merged(live) {
		if layer := s.At.layer(); from.layer() != layer {
			from = addrOf(layer, 0)
		}
		if s.At > from {
			punch(fds[s.At.layer()], span{from, int64(s.At - from)})
		}
		from = s.end()
	}
	return nil
}
