package store

import (
	"context"
	"errors"
	"os"
	"slices"
)

// noBoot is the ID of no boot, so under it only the records that the head counts as synced are replayed.
var noBoot = [16]byte{0xff}

var errMovedOn = errors.New("the disk changed while it was read")

// minSlack is the waste that makes a sweep of sealed layers worth its time.
const minSlack = 32 << 20

// A Reclaimer gives the host back what a disk no longer needs of the sealed
// layers that no other disk has. It works from outside the disk's store, which
// may be open, since only the host can count links.
type Reclaimer struct {
	Dir string
	// head and sole are what the last sweep went by.
	head head
	sole []uint32
}

// Reclaim costs a look at the directory and the head, unless there is news. The caller sees to it
// that the disk is not captured meanwhile, and that its last capture was finished.
//
// All that a later state of the disk uses of a sealed layer, it inherits from
// the state on stable storage. So it is enough to spare what that one needs.
func (r *Reclaimer) Reclaim(ctx context.Context) error {
	layers, err := listLayers(r.Dir)
	if err != nil {
		return err
	}
	var sole []uint32
	var soleBytes, allBytes int64
	for i, l := range layers {
		if allBytes += l.taken; l.sole && i < len(layers)-1 {
			sole, soleBytes = append(sole, l.number), soleBytes+l.taken
		}
	}
	if soleBytes < minSlack {
		return nil
	}
	files, err := openFiles(r.Dir, layers, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer files.Close()
	h, err := files.head()
	if err != nil || h == r.head && slices.Equal(sole, r.sole) {
		return err
	}
	stable, err := Open(files, Options{Boot: noBoot})
	if err != nil {
		return err
	}
	if allBytes-stable.space.used >= minSlack {
		if err := r.sweep(ctx, files, stable, layers); err != nil {
			return err
		}
	}
	r.head, r.sole = h, sole
	return nil
}

func (r *Reclaimer) sweep(ctx context.Context, files Files, stable *Store, layers []layerInfo) error {
	h := stable.base
	// A table may be named only by a record that is not yet synced.
	latest, err := Open(files, Options{Boot: h.Boot})
	if err != nil {
		return err
	}
	var nodes, runs []span
	if err := walk(stable.space.fds, h.Root, 0, func(n *node) { nodes = append(nodes, n.home) }); err != nil {
		return err
	}
	stable.tree.visit(stable.tree.root, func(n *node) bool {
		n.eachExtent(func(e placed) { runs = append(runs, e.span) })
		return false
	})
	if err := stable.tree.takeError(); err != nil {
		return err
	}
	// With the same checkpoint in the head, nothing that was read has been punched.
	if now, err := readHead(files.Head); err != nil || now.Root != h.Root || now.Journal != h.Journal {
		return errMovedOn
	}
	if err := files.Head.Sync(); err != nil {
		return err
	}
	live := slices.Concat(nodes, runs, stable.space.sums.tablesOf(runs), latest.space.sums.tablesOf(runs))
	for _, l := range layers[:len(layers)-1] {
		// After a capture that failed, the store may still be writing to a layer that is not the highest.
		if !l.sole || l.number >= max(h.Root.At, h.Journal).layer() {
			continue
		}
		f, err := os.OpenFile(layerPath(r.Dir, l.number), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		punchAllBut(ctx, int(f.Fd()), addrOf(l.number, blocksFor(l.size)), live)
		f.Close()
	}
	return context.Cause(ctx)
}

func (all stretches) tablesOf(runs []span) (tables []span) {
	for _, run := range runs {
		if t, ok := all.find(run.At); ok && run.Blocks > 0 {
			tables = append(tables, t.tableOf(run))
		}
	}
	return merged(tables)
}

// punchAllBut punches a layer up to end, and spares the live blocks and the copy of the head.
func punchAllBut(ctx context.Context, fd int, end addr, live []span) {
	from := addrOf(end.layer(), headBlock+1)
	spared := []span{{At: end}}
	for _, s := range live {
		if s.At.layer() == end.layer() && s.At < end {
			spared = append(spared, s)
		}
	}
	for _, s := range merged(spared) {
		if s.At > from && ctx.Err() == nil {
			punch(fd, span{from, int64(s.At - from)})
		}
		from = max(from, s.end())
	}
}

// sweepTop punches what a crash left in the top layer, up to end, and the stored tree does not use.
func (s *Store) sweepTop(end addr) error {
	var live []span
	if err := walk(s.space.fds, s.base.Root, addrOf(s.space.top, 0), func(n *node) {
		live = append(live, n.home)
		n.eachExtent(func(e placed) { live = append(live, e.span) })
	}); err != nil {
		return err
	}
	punchAllBut(context.Background(), s.space.fd(end), end, append(live, s.space.sums.tablesOf(live)...))
	return nil
}

// walk shows see the nodes of a stored tree that are at oldest or later.
// A node leads to no block after itself, so they have all the runs from there on.
func walk(fds map[uint32]int, root span, oldest addr, see func(*node)) error {
	seen := map[addr]bool{}
	var descend func(at span, above int) error
	descend = func(at span, above int) error {
		if at.At < oldest {
			return nil
		}
		if seen[at.At] {
			return damaged("its index leads twice to one block of %s", layerName(at.At.layer()))
		}
		seen[at.At] = true
		n, err := readNode((&space{fds: fds}).fd(at.At), at, above)
		if err != nil {
			return err
		}
		see(n)
		for i := 0; err == nil && n.level > 0 && i < len(n.items); i++ {
			err = descend(decodeSpan(n.items[i].value), n.level)
		}
		return err
	}
	return descend(root, maxLevel)
}
