// Package setups keeps workspaces as they were the moment their set-up ended,
// before anyone could connect, so that the same create again is a restore.
package setups

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"sbx/internal/durable"
	"sbx/internal/fault"
	"sbx/internal/host"
	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/units"
)

// The set-ups used longest ago give way beyond these, or beyond half of the
// space that would be free without any of them.
const (
	maxCount = 16
	maxBytes = 20 * units.GiB
)

// A Store is the captured set-ups of one state directory.
type Store struct {
	home     layout.Home
	machines *machine.Store
	// readers keeps a set-up from being deleted while it is cloned.
	readers sync.RWMutex
}

func NewStore(home layout.Home, machines *machine.Store) *Store {
	return &Store{home: home, machines: machines}
}

// Clone makes dst a copy of the set-up, if there is one. One that cannot be
// copied is dropped, since it can be made again.
func (s *Store) Clone(ctx context.Context, key string, dst layout.Machine) (found bool, err error) {
	dir := s.home.Setup(key)
	s.readers.RLock()
	// Marking it as used also tells whether it is there.
	found = os.Chtimes(string(dir), time.Time{}, time.Now()) == nil
	if found {
		err = s.machines.Clone(ctx, dir.Machine(), dst)
	}
	s.readers.RUnlock()
	if err == nil || ctx.Err() != nil || problem.Is(err, problem.NoRoom) {
		return found, err
	}
	return false, errors.Join(os.RemoveAll(string(dst)), s.Drop(key))
}

// Keep stores what capture writes, in place of any set-up of that key.
func (s *Store) Keep(key string, capture func(dst layout.Machine) error) error {
	staged, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	if err := capture(layout.Setup(staged).Machine()); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(staged), fault.At("setup-captured")); err != nil {
		return err
	}
	s.readers.Lock()
	defer s.readers.Unlock()
	if err := s.delete(key); err != nil {
		return err
	}
	if err := durable.Rename(staged, string(s.home.Setup(key))); err != nil {
		return err
	}
	return s.trim(key)
}

// trim deletes set-ups until the rest are within the limits. It fails if the newest has to go too.
func (s *Store) trim(newest string) error {
	free, err := host.FreeDisk(string(s.home))
	if err != nil {
		return err
	}
	keys := slices.Insert(slices.DeleteFunc(s.byLastUse(), func(key string) bool { return key == newest }), 0, newest)
	seen := map[uint64]bool{}
	sizes := make([]int64, len(keys))
	for i, key := range keys {
		sizes[i] = addedBytes(string(s.home.Setup(key)), seen)
	}
	keep := fitting(sizes, free)
	for _, key := range keys[keep:] {
		err = errors.Join(err, s.delete(key))
	}
	if keep == 0 && err == nil {
		return problem.New(problem.NoRoom, "its %s are over %s, or over half of the free disk space", units.FormatSize(sizes[0]), units.FormatSize(maxBytes))
	}
	return err
}

// fitting says how many set-ups, from the first on, are within the limits.
func fitting(sizes []int64, free int64) int {
	for _, size := range sizes {
		free += size
	}
	room := min(maxBytes, free/2)
	for i, size := range sizes {
		if room -= size; room < 0 || i == maxCount {
			return i
		}
	}
	return len(sizes)
}

// addedBytes is the disk space of the files under dir that have not been seen.
func addedBytes(dir string, seen map[uint64]bool) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := e.Info(); err == nil {
			if st := info.Sys().(*syscall.Stat_t); !seen[st.Ino] {
				seen[st.Ino] = true
				bytes += st.Blocks * 512
			}
		}
		return nil
	})
	return bytes
}

// byLastUse lists the keys, the latest first.
func (s *Store) byLastUse() (keys []string) {
	entries, _ := os.ReadDir(s.home.Setups()) // what cannot be listed cannot be deleted either
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos {
		keys = append(keys, info.Name())
	}
	return keys
}

func (s *Store) delete(key string) error {
	if err := s.machines.Delete(string(s.home.Setup(key))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Drop deletes one set-up. Workspaces have their own links to its files.
func (s *Store) Drop(key string) error {
	s.readers.Lock()
	defer s.readers.Unlock()
	return s.delete(key)
}

// Prune deletes them all.
func (s *Store) Prune() (err error) {
	for _, key := range s.byLastUse() {
		err = errors.Join(err, s.Drop(key))
	}
	return err
}
