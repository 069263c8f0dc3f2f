package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sbx/internal/sys/lock"
)

// Prune deletes the remains of interrupted builds, and every build but those
// of the given recipes. It skips a slot that is being built.
//
// Lock files stay: were one deleted, two processes could each hold a lock of that name.
func (s Store) Prune(keep ...Recipe) (freed int64, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, e := range entries {
		slot, ok := strings.CutSuffix(e.Name(), lockSuffix)
		if !ok || slot == "" || strings.Contains(slot, ".") {
			continue
		}
		wanted := slices.ContainsFunc(keep, func(r Recipe) bool { return r.slot() == slot })
		n, slotErr := pruneSlot(filepath.Join(string(s), slot), wanted)
		freed += n
		err = errors.Join(err, slotErr)
	}
	return freed, err
}

// Delete removes the recipe's build, unless it is being made.
func (s Store) Delete(r Recipe) error {
	if _, ok := s.Find(r); !ok {
		return nil
	}
	_, err := pruneSlot(filepath.Join(string(s), r.slot()), false)
	return err
}

func pruneSlot(dir string, wanted bool) (int64, error) {
	held, err := lock.Try(dir + lockSuffix)
	if errors.Is(err, lock.ErrHeld) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer held.Close()
	freed, err := removeWork(dir + workSuffix)
	if err != nil || wanted {
		return freed, err
	}
	size := usage(dir) + usage(dir+logSuffix)
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(dir+logSuffix)); err != nil {
		return freed, err
	}
	return freed + size, nil
}

// removeWork deletes a work directory and the scratch directory that it names.
func removeWork(work string) (freed int64, err error) {
	if scratch, ok := findScratch(work); ok {
		freed = usage(scratch)
		if err := removeScratch(scratch); err != nil {
			return 0, err
		}
	}
	size := usage(work)
	if err := os.RemoveAll(work); err != nil {
		return freed, err
	}
	return freed + size, nil
}

// usage is the space that deleting a tree gives back, as far as it can be
// read. A file that a workspace has linked gives none.
func usage(root string) (bytes int64) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			if st := info.Sys().(*syscall.Stat_t); st.Nlink == 1 {
				bytes += st.Blocks * 512
			}
		}
		return nil
	})
	return bytes
}
