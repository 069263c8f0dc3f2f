package gitsync

import (
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// Key covers all that WriteTar writes but the tags and the remote-tracking refs.
func (c *Checkout) Key() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", c.Name, c.Origin, c.Ref, c.Commit)))
}

func (c *Checkout) submoduleAt(string) *Checkout { return nil }

func (c *Checkout) entries(hash plumbing.Hash) ([]object.TreeEntry, error) {
	if hash.IsZero() {
		return nil, nil
	}
	objects := c.objects.open()
	defer objects.Close()
	tree, err := object.GetTree(objects, hash)
	if err != nil {
		return nil, err
	}
	return tree.Entries, nil
}

func (c *Checkout) readBlob(hash plumbing.Hash, limit int64) ([]byte, error) {
	objects := c.objects.open()
	defer objects.Close()
	content, size, err := openBlob(objects, hash)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	if size > limit {
		return nil, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return io.ReadAll(content)
}

func (c *Checkout) blobSize(hash plumbing.Hash) int64 {
	objects := c.objects.open()
	defer objects.Close()
	size, _ := objects.EncodedObjectSize(hash)
	return size
}
