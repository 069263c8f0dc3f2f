package memlayer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
)

// IndexFile is the index in a memory directory.
const IndexFile = "layers"

func layerFile(number uint32) string { return fmt.Sprintf("%d.pages", number) }

// A Stack is the layers of a running guest's last capture or restore. It has
// links of its own to them, and to no layer that has no page of that capture.
type Stack struct {
	dir   string
	index Index
	sums  filesum.Sums
	// last is the capture that was begun last, with the one that the layers hold.
	last Capture
	// top is the number of the layer that the next capture writes.
	top uint32
}

// NewStack makes dir, for the links of a guest that has booted.
func NewStack(dir string) (*Stack, error) {
	return &Stack{dir: dir, top: 1, last: Capture{Number: restored}}, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700))
}

// Restore takes up the layers of a memory directory, of at most limit bytes of memory.
func (s *Stack) Restore(memory string, sums filesum.Sums, limit int64) (Reader, error) {
	index, err := Saved(memory, limit)
	if err != nil {
		return Reader{}, err
	}
	// The pages may be read only after the guest has begun to run, when it is too late to boot instead.
	beyondItsLayer := func(e Extent) bool { return (int64(e.Block)+int64(e.Pages))*PageSize > sums[layerFile(e.Layer)].Bytes }
	if slices.ContainsFunc(index, beyondItsLayer) || len(index.live()) > maxLayers {
		return Reader{}, errIndex
	}
	if err := s.adopt(memory, index, sums); err != nil {
		return Reader{}, err
	}
	s.last.Basis = restored
	return openReader(index, func(uint32) string { return memory })
}

// Saved gives the index of a memory directory.
func Saved(memory string, limit int64) (Index, error) {
	f, err := os.Open(filepath.Join(memory, IndexFile))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadIndex(f, limit)
}

// adopt makes the links those of a memory directory.
func (s *Stack) adopt(memory string, index Index, sums filesum.Sums) error {
	old := s.sums
	s.index, s.sums = index, filesum.Sums{}
	var err error
	for number := range index.live() {
		name := layerFile(number)
		s.sums[name], s.top = sums[name], max(s.top, number+1)
		if _, linked := old[name]; !linked {
			err = errors.Join(err, durable.Share(filepath.Join(memory, name), filepath.Join(s.dir, name)))
		}
	}
	for name := range old {
		if _, used := s.sums[name]; !used {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name)))
		}
	}
	return err
}

// Begin makes the file in a new memory directory that a [Writer] is to fill.
//
// It first reads the layers. If one is damaged, the guest still has the pages, and all are written anew.
func (s *Stack) Begin(ctx context.Context, memory string) (*os.File, Capture, error) {
	for name, sum := range s.sums {
		err := sum.Check(ctx, filepath.Join(s.dir, name))
		if errors.Is(err, filesum.ErrDamaged) {
			err = s.forget()
			if err == nil {
				break
			}
		}
		if err != nil {
			return nil, Capture{}, err
		}
	}
	f, err := os.OpenFile(filepath.Join(memory, layerFile(s.top)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	s.last.Number++
	return f, s.last, err
}

func (s *Stack) forget() error {
	s.last.Basis = 0
	return s.adopt("", nil, nil)
}

// Push completes and syncs a memory directory, whose new layer has the changes and whose
// other files are synced. It records the sums of all its files, of which some may be known.
func (s *Stack) Push(ctx context.Context, memory string, changes Index, known filesum.Sums) (filesum.Sums, error) {
	index, err := s.overlay(changes)
	if err != nil {
		return nil, errors.Join(err, s.forget())
	}
	top := filepath.Join(memory, layerFile(s.top))
	if index, err = s.fold(index, top); err != nil {
		return nil, err
	}
	carried := filesum.Sums{}
	maps.Copy(carried, known)
	for number := range index.live() {
		if name := layerFile(number); number != s.top {
			carried[name] = s.sums[name]
			err = errors.Join(err, durable.Share(filepath.Join(s.dir, name), filepath.Join(memory, name)))
		}
	}
	if err := errors.Join(err, writeIndex(filepath.Join(memory, IndexFile), index), durable.Sync(top)); err != nil {
		return nil, err
	}
	sums, err := filesum.Write(ctx, memory, carried)
	if err != nil {
		return nil, err
	}
	s.last.Basis = s.last.Number
	if s.adopt(memory, index, sums) != nil {
		_ = s.forget() // The capture is whole, and the next one needs no links.
	}
	return sums, nil
}

// Drain is for a caller that keeps the pages of a capture elsewhere. It visits them all, and
// leaves the stack and the new layer empty. The caller needs a new Tracker, and pushes no changes.
func (s *Stack) Drain(memory string, changes Index, visit func(page uint64, data []byte) error) (err error) {
	defer func() { err = errors.Join(err, s.forget(), os.Truncate(filepath.Join(memory, layerFile(s.top)), 0)) }()
	index, err := s.overlay(changes)
	if err != nil {
		return err
	}
	all, err := openReader(index, func(layer uint32) string {
		if layer == s.top {
			return memory
		}
		return s.dir
	})
	if err != nil {
		return err
	}
	defer all.Close()
	return all.Each(visit)
}

func writeIndex(path string, x Index) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(x.Write(f), f.Sync(), f.Close())
}

// overlay finds the layer of each page that has not changed.
func (s *Stack) overlay(changes Index) (x Index, err error) {
	for _, e := range changes {
		if e.Layer != unchanged {
			e.Layer = s.top
			x = x.add(e)
			continue
		}
		err := s.index.each(e.Page, uint64(e.Pages), func(old Extent) error {
			x = x.add(old)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return x, nil
}
