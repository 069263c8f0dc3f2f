package gitsync

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"

	"sbx/internal/base/problem"
)

const (
	maxTree = 64 << 20
	// keptTrees is enough for the directories on a few paths.
	keptTrees = 256
)

// A treeCache saves reading a directory again for each path through it.
type treeCache struct {
	mu    sync.Mutex
	trees map[plumbing.Hash][]object.TreeEntry
}

func (c *Checkout) entries(hash plumbing.Hash) ([]object.TreeEntry, error) {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	if entries, found := c.cache.trees[hash]; found || hash.IsZero() {
		return entries, context.Cause(c.ctx)
	}
	header, data, err := c.objects.Read(hash.String(), maxTree)
	if err == nil && header.Size > maxTree {
		err = fmt.Errorf("the directory %s is larger than %d MiB", hash, maxTree>>20)
	}
	var tree object.Tree
	if err == nil {
		var encoded plumbing.MemoryObject
		encoded.SetType(header.Type)
		_, _ = encoded.Write(data) // into memory
		err = tree.Decode(&encoded)
	}
	if err != nil {
		return nil, c.unreadable(err)
	}
	if c.cache.trees == nil || len(c.cache.trees) >= keptTrees {
		c.cache.trees = map[plumbing.Hash][]object.TreeEntry{}
	}
	c.cache.trees[hash] = tree.Entries
	return tree.Entries, nil
}

func (c *Checkout) readBlob(hash plumbing.Hash, limit int64) ([]byte, error) {
	header, data, err := c.objects.Read(hash.String(), limit)
	if err != nil {
		return nil, c.unreadable(err)
	}
	if header.Size > limit {
		return nil, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return data, nil
}

func (c *Checkout) blobSize(hash plumbing.Hash) int64 {
	header, _ := c.objects.Stat(hash.String()) // reading it tells why
	return header.Size
}

// cut finds the commits at which a history of the checkout's depth ends.
func (c *Checkout) cut(tips []plumbing.Hash) (shallow []byte, _ error) {
	seen := map[plumbing.Hash]bool{}
	for depth := 1; len(tips) > 0; depth++ {
		var next []plumbing.Hash
		for _, tip := range tips {
			if seen[tip] {
				continue
			}
			seen[tip] = true
			header, data, err := c.objects.Read(tip.String()+"^{commit}", 1<<20)
			if err != nil {
				return nil, c.unreadable(err)
			}
			var parents []plumbing.Hash
			whole := depth < c.depth
			for line := range bytes.Lines(data) {
				if hex, found := bytes.CutPrefix(bytes.TrimSpace(line), []byte("parent ")); found {
					parents = append(parents, plumbing.NewHash(string(hex)))
					_, err := c.objects.Stat(parents[len(parents)-1].String())
					whole = whole && err == nil // the source may be shallower still
				} else if !bytes.HasPrefix(line, []byte("tree ")) {
					break
				}
			}
			if whole {
				next = append(next, parents...)
			} else if len(parents) > 0 {
				shallow = fmt.Appendln(shallow, header.Hash)
			}
		}
		tips = next
	}
	return shallow, nil
}

// unreadable explains an object that git could not give.
func (c *Checkout) unreadable(err error) error {
	switch where := c.from.Address.Public; {
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case problem.Is(err, problem.NoRoom):
		return err
	case c.from.Local != nil && c.from.Local.Partial(c.ctx):
		return problem.New(problem.Invalid, "%q is a partial clone, which lacks some of its history", where).
			Next("add --depth 1, or give the address of its origin instead")
	default:
		return damaged(where, err)
	}
}
