package templates

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/sys/durable"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// The kinds of things that have a name.
const (
	kindBuiltIn = "built-in"
	kindBuilt   = "built"
	kindImage   = "image"
)

const entryFormat = 1

// An entry gives a name to an image in the store. Images never change: a name
// is moved to another, and the old one stays until it is pruned.
type entry struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	Key  string `json:"key"`
	// Stamp changes when the source does, and is much cheaper to get than the image.
	Stamp     string    `json:"stamp,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// A catalog is the entries of one store.
type catalog struct{ store store.Store }

func (c catalog) dir() string { return filepath.Join(string(c.store), "names") }

func (c catalog) path(kind, name string) string {
	return filepath.Join(c.dir(), fmt.Sprintf("%s-%.16x.json", kind, sha256.Sum256([]byte(name))))
}

// find also fails for an entry whose image is gone.
func (c catalog) find(kind, name string) (e entry, img stored.Image, ok bool) {
	if durable.ReadRecord(c.path(kind, name), entryFormat, &e) != nil {
		return e, img, false
	}
	img, ok = stored.Find(c.store, e.Key)
	return e, img, ok
}

func (c catalog) put(kind, name, stamp string, img stored.Image) error {
	if err := os.MkdirAll(c.dir(), 0o700); err != nil {
		return err
	}
	e := entry{Kind: kind, Name: name, Key: img.Key, Stamp: stamp, CreatedAt: time.Now().UTC().Truncate(time.Second)}
	return durable.WriteRecord(c.path(kind, name), entryFormat, e)
}

func (c catalog) remove(e entry) error { return durable.Remove(c.path(e.Kind, e.Name)) }

// all skips what cannot be read: the next build or pull replaces it.
func (c catalog) all() (entries []entry) {
	files, _ := os.ReadDir(c.dir())
	for _, file := range files {
		var e entry
		path := filepath.Join(c.dir(), file.Name())
		if durable.ReadRecord(path, entryFormat, &e) == nil && path == c.path(e.Kind, e.Name) {
			entries = append(entries, e)
		}
	}
	return entries
}
