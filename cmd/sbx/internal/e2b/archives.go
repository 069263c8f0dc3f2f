package e2b

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
)

const (
	// maxArchives bounds all uploads together. Each counts as leastArchive at least, which bounds their number.
	maxArchives  = 16 * units.GiB
	leastArchive = units.MiB

	// These are counted from an archive's last use. Until it is archiveWanted old, a build may be about to read it.
	archiveWanted = 15 * time.Minute
	archiveKept   = 7 * 24 * time.Hour
)

// archives are the files that the SDKs have uploaded for COPY steps, by digest. They are a cache: an SDK sends again what is missing.
type archives struct {
	dir   string
	limit int64

	mu sync.Mutex
	// arriving is the room that uploads under way have been given.
	arriving int64
}

// openArchives deletes the uploads that a crash has cut short.
func openArchives(dir string, limit int64) (*archives, error) {
	entries, _ := os.ReadDir(dir) // it may have yet to be made
	for _, entry := range entries {
		if !isHash(entry.Name()) {
			os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return &archives{dir: dir, limit: limit}, os.MkdirAll(dir, 0o700)
}

func (a *archives) path(hash string) string { return filepath.Join(a.dir, hash) }

// use reports whether there is such an archive, and keeps it for longer.
func (a *archives) use(hash string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return os.Chtimes(a.path(hash), time.Time{}, time.Now()) == nil
}

// stored begins with the one that has gone unused longest.
func (a *archives) stored() (all []fs.FileInfo) {
	entries, _ := os.ReadDir(a.dir) // a write to it then says what is wrong
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && isHash(entry.Name()) {
			all = append(all, info)
		}
	}
	slices.SortFunc(all, func(x, y fs.FileInfo) int { return x.ModTime().Compare(y.ModTime()) })
	return all
}

func (a *archives) sweep() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, info := range a.stored() {
		if time.Since(info.ModTime()) > archiveKept {
			os.Remove(a.path(info.Name()))
		}
	}
}

// reserve deletes old archives to make room, but only if that makes enough.
func (a *archives) reserve(size int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	all, lacking := a.stored(), a.arriving+size-a.limit
	for _, info := range all {
		lacking += max(info.Size(), leastArchive)
	}
	spare := 0
	for ; lacking > 0; spare++ {
		if spare == len(all) || time.Since(all[spare].ModTime()) < archiveWanted {
			return problem.New(problem.NoRoom, "the files of recent builds take up the %s that uploads may", units.FormatSize(a.limit)).
				Next("build again in %d minutes, or copy less", archiveWanted/time.Minute)
		}
		lacking -= max(all[spare].Size(), leastArchive)
	}
	for _, info := range all[:spare] {
		if err := durable.Remove(a.path(info.Name())); err != nil {
			return err
		}
	}
	a.arriving += size
	return nil
}

// put stores what write gives. Its size, if that is known, lets it be refused before it is read.
func (a *archives) put(hash string, size int64, write func(io.Writer) error) error {
	up := &arrival{archives: a}
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.arriving -= up.reserved
	}()
	if err := up.grow(max(size, leastArchive)); err != nil {
		return err
	}
	return durable.Write(a.path(hash), 0o600, func(file io.Writer) error {
		up.file = file
		return write(up)
	})
}

// An arrival writes no byte that it has no room for.
type arrival struct {
	archives          *archives
	file              io.Writer
	reserved, written int64
}

func (up *arrival) grow(by int64) error {
	err := up.archives.reserve(by)
	if err == nil {
		up.reserved += by
	}
	return err
}

func (up *arrival) Write(p []byte) (int, error) {
	if up.written += int64(len(p)); up.written > up.reserved {
		// In growing steps, since each reads the directory.
		if err := up.grow(up.written - up.reserved + up.reserved/8); err != nil {
			return 0, err
		}
	}
	return up.file.Write(p)
}
