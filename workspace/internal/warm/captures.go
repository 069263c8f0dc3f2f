package warm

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

	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
)

// The captures of a kind that were used longest ago give way beyond these, or
// beyond half of the space that would be free without any of them.
const (
	maxCount = 16
	maxBytes = 20 * units.GiB
)

// captures is a directory of them, by key. The time of each is that of its last use.
type captures struct {
	dir      string
	machines *machine.Store
	// readers keeps a capture from being deleted while it is cloned.
	readers sync.RWMutex
}

// clone makes dst a copy of src, which is in the capture of that key, if there is one.
func (s *captures) clone(ctx context.Context, key string, src, dst layout.Machine) (found bool, err error) {
	s.readers.RLock()
	defer s.readers.RUnlock()
	// Marking it as used also tells whether it is there.
	if err := os.Chtimes(filepath.Join(s.dir, key), time.Time{}, time.Now()); err != nil {
		return !errors.Is(err, fs.ErrNotExist), err
	}
	return true, s.machines.Clone(ctx, src, dst)
}

// add publishes staged in place of any capture of that key, and evicts others until
// all are within the limits. excess is its size if it is beyond them by itself.
func (s *captures) add(key, staged string) (excess int64, err error) {
	s.readers.Lock()
	defer s.readers.Unlock()
	if err := s.delete(key); err != nil {
		return 0, err
	}
	if err := durable.Rename(staged, filepath.Join(s.dir, key)); err != nil {
		return 0, err
	}
	evicted, excess, err := overLimits(s.dir, key)
	for _, key := range evicted {
		err = errors.Join(err, s.delete(key))
	}
	return excess, err
}

// overLimits gives the captures in dir that have to make way. That of key is never
// among them, and excess is its size if it is beyond the limits by itself.
func overLimits(dir, key string) (evicted []string, excess int64, err error) {
	free, err := host.FreeDisk(dir)
	if err != nil {
		return nil, 0, err
	}
	keys := slices.Insert(slices.DeleteFunc(byLastUse(dir), func(other string) bool { return other == key }), 0, key)
	seen := map[uint64]bool{}
	sizes := make([]int64, len(keys))
	for i, key := range keys {
		sizes[i] = addedBytes(filepath.Join(dir, key), seen)
	}
	keep := fitting(sizes, free)
	if keep == 0 {
		keep, excess = 1, sizes[0]
	}
	return keys[keep:], excess, nil
}

// fitting says how many captures, from the first on, are within the limits.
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

func (s *captures) byLastUse() []string { return byLastUse(s.dir) }

// byLastUse lists the captures in dir, the latest first.
func byLastUse(dir string) (keys []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed cannot be deleted either
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && e.IsDir() {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos {
		keys = append(keys, info.Name())
	}
	return keys
}

func (s *captures) delete(key string) error {
	if err := s.machines.Delete(filepath.Join(s.dir, key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// drop deletes captures. Workspaces have their own links to the files.
func (s *captures) drop(keys ...string) (err error) {
	s.readers.Lock()
	defer s.readers.Unlock()
	for _, key := range keys {
		err = errors.Join(err, s.delete(key))
	}
	return err
}
