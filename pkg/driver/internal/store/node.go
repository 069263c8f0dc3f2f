package store

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sort"
	"strings"
)

const (
	nodeHeader = 12 // checksum, length, level, item count
	itemHeader = 6  // lengths of the key and the value
	// maxNodeBlocks holds the largest value, an extended attribute, twice.
	maxNodeBlocks = 40
)

// A node is a page of the tree. Leaves are at level 0. Above them an item's
// value is where its child is stored, and its key is no greater than any under
// that child, except that the first child also takes all smaller keys.
type node struct {
	level int
	items []item
	size  int
	// home is where the node is stored, and zero once it differs from that.
	// All above a dirty node are dirty.
	home span
}

type item struct {
	key, value string
	child      *node // nil until it is read
}

func (it item) size() int { return itemHeader + len(it.key) + len(it.value) }

func (n *node) dirty() bool   { return n.home.At == 0 }
func (n *node) blocks() int64 { return blocksFor(int64(nodeHeader + n.size)) }

// find gives the index of the first key that is not below key.
func (n *node) find(key string) (int, bool) {
	i := sort.Search(len(n.items), func(i int) bool { return n.items[i].key >= key })
	return i, i < len(n.items) && n.items[i].key == key
}

// below gives the index of the child whose range has key.
func (n *node) below(key string) int {
	rest := n.items[1:]
	return sort.Search(len(rest), func(i int) bool { return rest[i].key > key })
}

func (n *node) insert(i int, it item) {
	n.items = slices.Insert(n.items, i, it)
	n.size += it.size()
}

func (n *node) remove(i int) {
	n.size -= n.items[i].size()
	n.items = slices.Delete(n.items, i, i+1)
}

// split moves the end of a node that has outgrown its block to a new one.
// Keys mostly arrive in order, so a node that grew near its end stays nearly full.
func (n *node) split(grewAt int) *node {
	if nodeHeader+n.size <= BlockSize || len(n.items) < 2 {
		return nil
	}
	keep := n.size / 2
	if grewAt >= len(n.items)-3 {
		keep = BlockSize * 7 / 8
	}
	cut, size := 1, n.items[0].size()
	for ; cut < len(n.items)-1 && size+n.items[cut].size() <= keep; cut++ {
		size += n.items[cut].size()
	}
	right := &node{level: n.level, items: slices.Clone(n.items[cut:]), size: n.size - size}
	clear(n.items[cut:])
	n.items, n.size = n.items[:cut], size
	return right
}

// appendTo encodes the node as whole blocks.
func (n *node) appendTo(b []byte) []byte {
	start := len(b)
	b = le.AppendUint32(b, 0)
	b = le.AppendUint32(b, uint32(nodeHeader+n.size))
	b = le.AppendUint16(b, uint16(n.level))
	b = le.AppendUint16(b, uint16(len(n.items)))
	for _, it := range n.items {
		b = appendPair(b, it.key, it.value)
	}
	le.PutUint32(b[start:], crc32.ChecksumIEEE(b[start+4:]))
	return append(b, make([]byte, start+int(n.blocks())*BlockSize-len(b))...)
}

func decodeNode(b []byte) (*node, bool) {
	if len(b) < nodeHeader {
		return nil, false
	}
	length := int64(le.Uint32(b[4:]))
	if length < nodeHeader || length > int64(len(b)) || crc32.ChecksumIEEE(b[4:length]) != le.Uint32(b) {
		return nil, false
	}
	n := &node{level: int(le.Uint16(b[8:])), items: make([]item, le.Uint16(b[10:])), size: int(length) - nodeHeader}
	rest := string(b[nodeHeader:length])
	for i := range n.items {
		var ok bool
		it := &n.items[i]
		if it.key, it.value, rest, ok = cutPair(rest); !ok {
			return nil, false
		}
	}
	return n, rest == "" && (n.level == 0 || len(n.items) > 0)
}

var le = binary.LittleEndian

func appendPair(b []byte, key, value string) []byte {
	b = le.AppendUint16(b, uint16(len(key)))
	b = le.AppendUint32(b, uint32(len(value)))
	return append(append(b, key...), value...)
}

func cutPair(s string) (key, value, rest string, ok bool) {
	if len(s) < itemHeader {
		return "", "", "", false
	}
	lengths := []byte(s[:itemHeader])
	keyEnd := itemHeader + int(le.Uint16(lengths))
	end := keyEnd + int(le.Uint32(lengths[2:]))
	if end > len(s) {
		return "", "", "", false
	}
	return s[itemHeader:keyEnd], s[keyEnd:end], s[end:], true
}

func (s span) encode() string {
	return string(le.AppendUint64(le.AppendUint64(make([]byte, 0, 16), uint64(s.At)), uint64(s.Blocks)))
}

// decodeSpan gives the zero span for anything but a span.
func decodeSpan(value string) span {
	if len(value) != 16 {
		return span{}
	}
	b := []byte(value)
	return span{addr(le.Uint64(b)), int64(le.Uint64(b[8:]) & (1<<blockBits - 1))}
}

// pointer is the item that leads to a dirty child.
func pointer(child *node) item {
	return item{key: strings.Clone(child.items[0].key), value: span{}.encode(), child: child}
}
