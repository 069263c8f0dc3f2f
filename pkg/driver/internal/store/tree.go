package store

import (
	"errors"
	"slices"
	"strings"
)

const (
	// maxDirtyNodes and maxLoads bound the tree's memory, at about 6 kB a node.
	maxDirtyNodes = 2048
	maxLoads      = 2048
	maxLevel      = 32
)

// tree is an ordered map from strings to strings, read as it is needed.
// Nodes are removed when they are empty, and never merged.
type tree struct {
	space *space
	root  *node
	// retired holds the blocks of the last checkpoint that the next will not need.
	retired      []span
	dirty, loads int
	// err is the first failure to read a node. The node counts as empty, so
	// that callers need check only once, with takeError.
	err error
	// undo has what the changes since it was emptied replaced, if keepUndo.
	undo     []replaced
	keepUndo bool
}

type replaced struct {
	key, value string
	existed    bool
}

func (t *tree) replacing(key, value string, existed bool) {
	if t.keepUndo {
		t.undo = append(t.undo, replaced{key, value, existed})
	}
}

// rollBack undoes the changes, unless that too meets damage.
func (t *tree) rollBack() error {
	for _, r := range slices.Backward(t.undo) {
		if r.existed {
			t.put(r.key, r.value)
		} else {
			t.delete(r.key)
		}
	}
	return t.takeError()
}

func (t *tree) init(space *space, root span) {
	t.space, t.root = space, &node{}
	if root.At != 0 {
		t.root = t.read(root, maxLevel)
	}
}

func (t *tree) takeError() error {
	err := t.err
	t.err = nil
	return err
}

func readNode(fd int, at span, above int) (*node, error) {
	if at.Blocks > maxNodeBlocks {
		return nil, damaged("%s has an index block of an impossible size", layerName(at.At.layer()))
	}
	b := make([]byte, at.bytes())
	if err := (source{fd: fd}).readRaw(b, at.At, 0); errors.Is(err, ErrDamaged) {
		return nil, err
	} else if err != nil {
		return nil, damaged("%s cannot be read at byte %d: %v", layerName(at.At.layer()), at.At.offset(), err)
	}
	n, ok := decodeNode(b)
	if !ok || n.level >= above {
		return nil, damaged("the index in %s fails its checksum at byte %d", layerName(at.At.layer()), at.At.offset())
	}
	n.home = at
	return n, nil
}

func (t *tree) read(at span, above int) *node {
	n, err := readNode(t.space.fd(at.At), at, above)
	if err != nil {
		if t.err == nil {
			t.err = err
		}
		return &node{}
	}
	t.loads++
	return n
}

func (t *tree) child(n *node, i int) *node {
	it := &n.items[i]
	if it.child != nil {
		return it.child
	}
	child := t.read(decodeSpan(it.value), n.level)
	if t.err == nil {
		it.child = child
	}
	return child
}

func (t *tree) get(key string) (string, bool) {
	n := t.root
	for n.level > 0 {
		n = t.child(n, n.below(key))
	}
	if i, ok := n.find(key); ok {
		return n.items[i].value, true
	}
	return "", false
}

// each visits in order the keys that begin with prefix and are not below
// from, until visit returns false. The tree must not change meanwhile.
func (t *tree) each(prefix, from string, visit func(key, value string) bool) {
	t.eachIn(t.root, prefix, from, visit)
}

func (t *tree) eachIn(n *node, prefix, from string, visit func(key, value string) bool) bool {
	if n.level > 0 {
		for i := n.below(from); i < len(n.items); i++ {
			if !t.eachIn(t.child(n, i), prefix, from, visit) {
				return false
			}
		}
		return true
	}
	first, _ := n.find(from)
	for _, it := range n.items[first:] {
		if !strings.HasPrefix(it.key, prefix) || !visit(it.key, it.value) {
			return false
		}
	}
	return t.err == nil
}

// first is each for one item.
func (t *tree) first(prefix, from string) (key, value string, ok bool) {
	t.each(prefix, from, func(k, v string) bool {
		key, value, ok = k, v, true
		return false
	})
	return key, value, ok
}

func (t *tree) touch(n *node) {
	if n.dirty() {
		return
	}
	if n.home.At.layer() == t.space.top {
		t.retired = append(t.retired, n.home)
	}
	n.home = span{}
	t.dirty++
}

// put and delete return the change in the bytes that the tree holds. They leave alone a key whose node cannot be read.
func (t *tree) put(key, value string) int64 {
	growth, right := t.putIn(t.root, item{key: key, value: value})
	if right != nil {
		left := t.root
		t.root = &node{level: left.level + 1}
		t.root.insert(0, pointer(left))
		t.root.insert(1, pointer(right))
	}
	return int64(growth)
}

func (t *tree) putIn(n *node, it item) (growth int, right *node) {
	t.touch(n)
	var at int
	if n.level == 0 {
		var found bool
		growth = it.size()
		if at, found = n.find(it.key); found {
			t.replacing(it.key, n.items[at].value, true)
			growth -= n.items[at].size()
			n.items[at] = it
			n.size += growth
		} else {
			t.replacing(it.key, "", false)
			n.insert(at, it)
		}
	} else {
		at = n.below(it.key)
		child := t.child(n, at)
		if child != n.items[at].child {
			return 0, nil
		}
		if growth, right = t.putIn(child, it); right != nil {
			n.insert(at+1, pointer(right))
		}
	}
	if right = n.split(at); right != nil {
		t.dirty++
	}
	return growth, right
}

func (t *tree) delete(key string) int64 {
	growth := t.deleteIn(t.root, key)
	if len(t.root.items) == 0 {
		t.root.level = 0
	}
	return int64(growth)
}

func (t *tree) deleteIn(n *node, key string) (growth int) {
	t.touch(n)
	if n.level == 0 {
		if at, found := n.find(key); found {
			t.replacing(key, n.items[at].value, true)
			growth = -n.items[at].size()
			n.remove(at)
		}
		return growth
	}
	at := n.below(key)
	child := t.child(n, at)
	if child != n.items[at].child {
		return 0
	}
	if growth = t.deleteIn(child, key); len(child.items) == 0 {
		n.remove(at)
	}
	return growth
}

// shed forgets the nodes that can be read again, once there are many.
func (t *tree) shed() {
	if t.loads > maxLoads {
		t.loads = 0
		shedUnder(t.root)
	}
}

func shedUnder(n *node) {
	for i, it := range n.items {
		switch {
		case it.child == nil:
		case it.child.dirty():
			shedUnder(it.child)
		default:
			n.items[i].child = nil
		}
	}
}

// write stores the dirty nodes in the top layer. After a failure they are all still dirty.
func (t *tree) write() error {
	var nodes []*node // children before their parents
	var blocks int64
	var collect func(*node)
	collect = func(n *node) {
		if n == nil || !n.dirty() {
			return
		}
		for _, it := range n.items {
			collect(it.child)
		}
		nodes = append(nodes, n)
		blocks += n.blocks()
	}
	collect(t.root)
	room, err := t.space.take(blocks)
	if err != nil {
		return err
	}
	var b []byte
	at, written := room.At, room.At
	for _, n := range nodes {
		for i, it := range n.items {
			if it.child != nil {
				n.items[i].value = it.child.home.encode()
			}
		}
		n.home = span{at, n.blocks()}
		at = n.home.end()
		if b = n.appendTo(b); len(b) < 1<<20 && at != room.end() {
			continue
		}
		if err := writeFull(t.space.fd(at), b, written.offset()); err != nil {
			for _, n := range nodes {
				n.home = span{}
			}
			punch(t.space.fd(room.At), room)
			return err
		}
		b, written = b[:0], at
	}
	t.dirty, t.loads = 0, t.loads+len(nodes)
	return nil
}
