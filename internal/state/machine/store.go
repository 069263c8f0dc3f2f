package machine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"sbx/internal/base/fault"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
)

// A Store makes and deletes the machine directories of one state directory.
// Whatever is not yet whole, or no longer wanted, is in its scratch directory,
// so one rename is the commit of a creation or a removal.
type Store struct {
	home   layout.Home
	driver func(name string) (driver.Driver, error)
	// halt ends any guest that is running in a directory, takes out what must outlive it, and deletes what must not.
	halt func(dir string) error

	// AdmitClone, unless it is nil, claims the room for each clone or refuses it.
	AdmitClone func(ctx context.Context, src, dst layout.Machine) (release func(), err error)

	inUse sync.Map // scratch paths that Sweep must leave
}

// NewStore takes the function that finds a driver, and the one that is run on each directory before it is deleted.
func NewStore(home layout.Home, lookup func(name string) (driver.Driver, error), halt func(dir string) error) *Store {
	return &Store{home: home, driver: lookup, halt: halt}
}

// Clone makes dst an independent copy of src, which is not running.
func (s *Store) Clone(ctx context.Context, src, dst layout.Machine) error {
	record, err := Read(src)
	if err != nil {
		return err
	}
	if record.Offloaded != nil {
		return fmt.Errorf("the files of %s are at %s", src, record.Offloaded.Address)
	}
	d, err := s.driver(record.Driver)
	if err != nil {
		return err
	}
	if s.AdmitClone != nil {
		release, err := s.AdmitClone(ctx, src, dst)
		if err != nil {
			return err
		}
		defer release()
	}
	if err := os.Mkdir(string(dst), 0o700); err != nil {
		return err
	}
	if err := d.CloneDisk(ctx, src.Disk(), dst.Disk()); err != nil {
		return err
	}
	for i := range record.Volumes {
		if err := d.CloneVolume(ctx, driver.VolumeDir(src.Disk(), i), driver.VolumeDir(dst.Disk(), i)); err != nil {
			return err
		}
		if err := durable.Sync(dst.Disk()); err != nil {
			return err
		}
	}
	if err := fault.At("clone"); err != nil {
		return err
	}
	if HasMemory(src) {
		if err := durable.ShareDir(src.Memory(), dst.Memory()); err != nil {
			return err
		}
	}
	// A record is replaced, never changed, so it can be shared too.
	if err := durable.Share(src.Record(), dst.Record()); err != nil {
		return err
	}
	return durable.Sync(string(dst), filepath.Dir(string(dst)))
}

func (s *Store) reserve() string {
	path := filepath.Join(s.home.Scratch(), rand.Text()[:12])
	s.inUse.Store(path, true)
	return path
}

// Stage makes an empty scratch directory. release deletes whatever is then at that path.
func (s *Store) Stage() (dir string, release func(), err error) {
	dir = s.reserve()
	release = func() { _ = s.purge(dir) } // a later Sweep tries again
	if err := os.Mkdir(dir, 0o700); err != nil {
		release()
		return "", nil, err
	}
	return dir, release, nil
}

// Retire takes dir out of the state for good. It needs no free disk space.
// purge then ends any guest in it and frees its space.
func (s *Store) Retire(dir string) (purge func() error, err error) {
	trash := s.reserve()
	if err := os.Rename(dir, trash); err != nil {
		s.inUse.Delete(trash)
		return nil, err
	}
	return func() error {
		// Until the rename is durable, a power cut could bring back a half-deleted directory.
		if err := errors.Join(durable.Sync(filepath.Dir(dir)), fault.At("retired")); err != nil {
			s.inUse.Delete(trash)
			return errors.Join(err, s.halt(trash))
		}
		return s.purge(trash)
	}, nil
}

// Delete is Retire and its purge.
func (s *Store) Delete(dir string) error {
	purge, err := s.Retire(dir)
	if err != nil {
		return err
	}
	return purge()
}

func (s *Store) purge(dir string) error {
	defer s.inUse.Delete(dir)
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := s.halt(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// Sweep deletes what interrupted operations left in the scratch directory.
func (s *Store) Sweep() error {
	entries, err := os.ReadDir(s.home.Scratch())
	for _, e := range entries {
		path := filepath.Join(s.home.Scratch(), e.Name())
		if _, used := s.inUse.LoadOrStore(path, true); !used {
			err = errors.Join(err, s.purge(path))
		}
	}
	return err
}
