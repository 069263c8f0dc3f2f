// Package bases keeps templates that have been booted and paused, one for each
// driver and machine shape, so that creating a workspace is a restore.
//
// A base is booted once and kept in the cache. Each state directory links or
// copies it, so that its workspaces share the files and never need the cache.
package bases

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"sbx/internal/drivers"
	"sbx/internal/durable"
	"sbx/internal/image"
	"sbx/internal/layout"
	"sbx/internal/lock"
	"sbx/internal/machine"
	"sbx/internal/payload"
	"sbx/internal/progress"
	"sbx/pkg/driver"
)

// A Base is what is to be booted.
type Base struct {
	Driver   drivers.Choice
	Template string
	Image    *image.Image
	Shape    driver.Shape
}

// The identity of a guest that is nobody's yet.
const (
	Hostname  = "template"
	MachineID = "11111111111111111111111111111111"
)

// Key covers this build of sbx too, because its agent is in the saved memory,
// and the runtime's version, so that new workspaces get an upgraded one.
func (b Base) Key() (string, error) {
	build, err := payload.ID()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %v", build, b.Driver.Runtime, b.Template, b.Image.ID, b.Shape))
	return fmt.Sprintf("%s-%x", b.Driver.Name, sum[:8]), err
}

// A Store is the bases of one state directory.
type Store struct {
	home     layout.Home
	cache    layout.Cache
	machines *machine.Store
	// readers keeps a base from being pruned while it is cloned.
	readers sync.RWMutex
}

func NewStore(home layout.Home, cache layout.Cache, machines *machine.Store) *Store {
	return &Store{home: home, cache: cache, machines: machines}
}

// Clone makes dst a copy of the base, booting that first if nobody has.
func (s *Store) Clone(ctx context.Context, base Base, dst layout.Machine) error {
	key, err := base.Key()
	if err != nil {
		return err
	}
	for {
		if found, err := s.cloneIfPresent(ctx, key, dst); found {
			return err
		}
		if err := s.fetch(ctx, key, base); err != nil {
			return err
		}
	}
}

func exists(dir layout.Machine) bool {
	_, err := os.Stat(string(dir))
	return err == nil
}

func (s *Store) cloneIfPresent(ctx context.Context, key string, dst layout.Machine) (bool, error) {
	s.readers.RLock()
	defer s.readers.RUnlock()
	if !exists(s.home.Base(key)) {
		return false, nil
	}
	return true, s.machines.Clone(ctx, s.home.Base(key), dst)
}

// fetch puts a base into the state directory: the cache's, or a new one.
func (s *Store) fetch(ctx context.Context, key string, base Base) error {
	if err := os.MkdirAll(s.cache.Bases(), 0o700); err != nil {
		return err
	}
	held, err := lock.Try(s.cache.BaseLock(key))
	if errors.Is(err, lock.ErrHeld) {
		progress.Step(ctx, "Waiting for another command to boot the %s template", base.Template)
		held, err = lock.Wait(ctx, s.cache.BaseLock(key))
	}
	if err != nil {
		return err
	}
	defer held.Close()
	if exists(s.home.Base(key)) {
		return nil
	}
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	staged := layout.Workspace(scratch)
	// A cleaner of old files may have eaten part of the cache's base. Then it is made again.
	if s.machines.Clone(ctx, s.cache.Base(key), staged.Machine()) != nil || !machine.HasMemory(staged.Machine()) {
		if err := os.RemoveAll(string(staged.Machine())); err != nil {
			return err
		}
		if err := s.boot(ctx, base, staged); err != nil {
			return err
		}
		if err := s.offer(ctx, key, staged.Machine()); err != nil && ctx.Err() == nil {
			progress.Notice(ctx, "the booted template could not be kept in the cache: %v", err)
		}
	}
	return durable.Rename(string(staged.Machine()), string(s.home.Base(key)))
}

// offer puts a base into the cache. The caller holds its lock.
func (s *Store) offer(ctx context.Context, key string, src layout.Machine) error {
	if err := s.evict(key); err != nil {
		return err
	}
	next := s.cache.NextBase(key)
	if err := s.machines.Clone(ctx, src, next); err != nil {
		return errors.Join(err, os.RemoveAll(string(next)))
	}
	return durable.Rename(string(next), string(s.cache.Base(key)))
}

// evict deletes a base from the cache without ever leaving part of it under its name.
func (s *Store) evict(key string) error {
	next := string(s.cache.NextBase(key))
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := os.Rename(string(s.cache.Base(key)), next); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(next)
}

// Prune deletes every base that is not being made. Workspaces have their own links to the files.
func (s *Store) Prune() error {
	s.readers.Lock()
	entries, err := os.ReadDir(s.home.Bases())
	for _, e := range entries {
		err = errors.Join(err, s.machines.Delete(string(s.home.Base(e.Name()))))
	}
	s.readers.Unlock()

	entries, _ = os.ReadDir(s.cache.Bases()) // there may be no cache
	for _, e := range entries {
		key := strings.TrimSuffix(e.Name(), filepath.Ext(e.Name()))
		if !e.IsDir() {
			continue
		}
		if held, lockErr := lock.Try(s.cache.BaseLock(key)); lockErr == nil {
			err = errors.Join(err, s.evict(key), held.Close())
		}
	}
	return err
}
