package rootfs

import "errors"

// Graft makes other the directory dir of the tree, which takes over its archives.
func (t *Tree) Graft(dir string, other *Tree) error {
	place, err := t.MkdirAll(dir)
	if err != nil {
		return err
	}
	place.TakeOver(other.root)
	t.archives, other.archives = append(t.archives, other.archives...), nil
	t.entries += other.entries
	return t.count(int(other.metadata))
}

// TakeOver gives a directory the owner, the mode and the entries of another, which is left empty.
func (n *Node) TakeOver(other *Node) {
	n.Header, n.children, other.children = other.Header, other.children, map[string]*Node{}
}

// Holds reports whether other is the node, or is under it.
func (n *Node) Holds(other *Node) bool {
	found := errors.New("found")
	return n.Walk("", func(_ string, below *Node) error {
		if below == other {
			return found
		}
		return nil
	}) != nil
}
