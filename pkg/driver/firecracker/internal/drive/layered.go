package drive

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver/internal/store"
)

const (
	// imageIno is the first file that is made in a store.
	imageIno = store.RootIno + 1

	// hostReserve is left free, so that the store's records and a flush find room.
	hostReserve = 16 * units.MiB
)

type layered struct {
	dir     string
	files   store.Files
	size    int64
	changes atomic.Uint64

	// mu keeps a write, and a seal, from all else.
	mu    sync.RWMutex
	store *store.Store

	reclaimer store.Reclaimer
	// halfSealed says that a capture failed after it had sealed a layer, whose checksums a sweep could free.
	halfSealed bool
}

func openStore(dir string, open func(string) (store.Files, error)) (*store.Store, store.Files, error) {
	boot, err := store.BootID()
	if err != nil {
		return nil, store.Files{}, err
	}
	files, err := open(dir)
	if err != nil {
		return nil, files, err
	}
	s, err := store.Open(files, store.Options{Boot: boot, Reserve: hostReserve, Buffered: true})
	if err != nil {
		files.Close()
	}
	return s, files, err
}

func openLayered(dir string, open func(string) (store.Files, error)) (*layered, error) {
	s, files, err := openStore(dir, open)
	if err != nil {
		return nil, err
	}
	l := &layered{dir: dir, files: files, store: s, reclaimer: store.Reclaimer{Dir: dir}}
	attr, err := s.Stat(imageIno)
	if l.size = attr.Size; err != nil {
		l.Close()
		return nil, fmt.Errorf("find the image in %s: %w", dir, err)
	}
	return l, nil
}

func growLayered(dir string, bytes int64) error {
	l, err := openLayered(dir, store.OpenFiles)
	if err != nil {
		return err
	}
	defer l.Close()
	if l.size >= bytes {
		return nil
	}
	if err := l.store.Truncate(imageIno, bytes, func(*store.Attr) {}); err != nil {
		return err
	}
	return l.Settle()
}

func (l *layered) Size() int64              { return l.size }
func (l *layered) Changes() (uint64, error) { return l.changes.Load(), nil }

func (l *layered) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.store.Close()
	l.files.Close()
}

func (l *layered) Read(b []byte, offset int64) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, err := l.store.ReadAt(imageIno, b, offset)
	return err
}

func (l *layered) Write(b []byte, offset int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes.Add(1)
	return l.store.Overwrite(imageIno, b, offset)
}

func (l *layered) Sync() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.store.Sync()
}

func (l *layered) Settle() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store.Settle()
}

func (l *layered) Discard(offset, length int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Most of what is free was never written, and then needs no record.
	if next, err := l.store.Seek(imageIno, offset, true); err != nil || next >= offset+length {
		return nil
	}
	return l.store.Punch(imageIno, offset, offset+length, func(*store.Attr) {})
}

func (l *layered) Reclaim(ctx context.Context) error {
	if l.halfSealed {
		return nil
	}
	return l.reclaimer.Reclaim(ctx)
}

func (l *layered) BeginCapture(dir string) (Capture, error) {
	top, err := store.AddLayer(l.dir)
	return &layeredCapture{layered: l, to: filepath.Join(dir, storeDir), top: top}, err
}

type layeredCapture struct {
	*layered
	to     string
	top    store.Layer
	sealed *store.Capture
}

func (c *layeredCapture) Freeze() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	sealed, err := c.store.Seal(c.top)
	if err == nil {
		c.sealed, c.halfSealed, c.files.Layers = &sealed, true, append(c.files.Layers, c.top)
	}
	return err
}

func (c *layeredCapture) Finish() error {
	if c.sealed == nil {
		c.top.Close()
		return nil
	}
	sealed, err := c.store.Finish(*c.sealed)
	if err != nil {
		return err
	}
	c.halfSealed = false
	c.mu.Lock()
	c.files.Layers = slices.DeleteFunc(c.files.Layers, func(l store.Layer) bool {
		folded := l.Number != c.top.Number && !slices.Contains(sealed.Layers, l.Number)
		if folded {
			c.store.Forget(l.Number)
			l.Close()
		}
		return folded
	})
	c.mu.Unlock()
	if err := store.Publish(c.dir, c.to, sealed); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(c.to))
}
