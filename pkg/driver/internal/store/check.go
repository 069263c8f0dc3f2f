package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"sbx/internal/base/checked"
)

// A report gives so many causes and names, and counts the rest.
const (
	maxCauses = 3
	maxNames  = 50
)

// IsDisk reports whether dir has the files of a disk, whole or not.
func IsDisk(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, headName))
	if err != nil {
		_, err = listLayers(dir)
	}
	return err == nil
}

// ErrHeadCopied is what [Check] finds in a disk that has lost nothing.
var ErrHeadCopied = errors.New("the head of the disk is damaged, and its copy is used instead")

// findings has the causes of damage, each with the inodes whose contents it touches.
type findings map[string][]uint64

// Check reads a disk's index and all contents that have checksums. Its error
// names the guest's files that are touched. A guest may be running on the disk.
func Check(ctx context.Context, dir string) error {
	last, err := confirm(func() (examination, error) { return examine(ctx, dir) })
	switch {
	case err != nil:
		return err
	case len(last.found) > 0:
		return last.found.report(ctx, dir)
	case last.headCopied:
		return ErrHeadCopied
	}
	return nil
}

// An examination is one reading of a disk.
type examination struct {
	found findings
	// complete says that the index was read, and so the contents were too.
	complete   bool
	headCopied bool
}

// maxExaminations bounds the readings of a disk that changes under each.
const maxExaminations = 10

// confirm keeps only the findings that a second examination repeats: a running guest
// may have freed what was being read, and then the head no longer leads to it.
func confirm(examine func() (examination, error)) (examination, error) {
	earlier, readOnce := findings{}, false
	for range maxExaminations {
		e, err := examine()
		if err != nil || len(e.found) == 0 {
			return e, err
		}
		repeated := maps.Clone(e.found)
		maps.DeleteFunc(repeated, func(cause string, _ []uint64) bool {
			_, seen := earlier[cause]
			return !seen
		})
		if len(repeated) > 0 || e.complete && readOnce {
			e.found = repeated
			return e, nil
		}
		maps.Copy(earlier, e.found)
		readOnce = readOnce || e.complete
	}
	return examination{}, errors.New("the disk changed each time that it was read, so nothing is known of it; pause its workspace and check again")
}

func (f findings) add(err error, inos ...uint64) {
	cause := strings.TrimPrefix(err.Error(), ErrDamaged.Error()+": ")
	f[cause] = append(f[cause], inos...)
}

// inspect opens a disk, for reading, and gives the runs of its files in the order of their addresses.
func inspect(dir string) (s *Store, files Files, runs []placed, err error) {
	if files, err = OpenFilesReadOnly(dir); err != nil {
		return nil, files, nil, err
	}
	boot, err := BootID()
	if err == nil {
		s, err = Open(files, Options{Boot: boot})
	}
	if err == nil {
		err = walk(s.space.fds, s.base.Root, 0, func(*node) {})
	}
	if err == nil {
		s.tree.visit(s.tree.root, func(n *node) bool {
			n.eachExtent(func(e placed) { runs = append(runs, e) })
			return false
		})
		err = s.tree.takeError()
	}
	sortRuns(runs)
	return s, files, runs, err
}

func sortRuns(runs []placed) {
	sort.Slice(runs, func(i, j int) bool { return runs[i].At < runs[j].At })
}

func examine(ctx context.Context, dir string) (examination, error) {
	found := findings{}
	s, files, runs, err := inspect(dir)
	defer files.Close()
	// A capture removes the layers that it has folded, which may be listed already.
	if errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		found.add(err)
		return examination{found: found}, nil
	}
	if err == nil {
		err = s.checkContents(ctx, files, runs, found)
	}
	if err == nil {
		if err := s.source(addrOf(s.base.Root.At.layer(), 0)).zeros(); err != nil {
			found.add(err)
		}
	}
	return examination{found, true, files.HeadDamaged}, err
}

func (s *Store) checkContents(ctx context.Context, files Files, runs []placed, found findings) (err error) {
	infos := map[uint32]os.FileInfo{}
	for _, l := range files.Layers {
		if infos[l.Number], err = l.File.Stat(); err != nil {
			return err
		}
	}
	var summed []span
	runs = slices.DeleteFunc(runs, func(e placed) bool {
		_, ok := s.space.sums.find(e.At)
		switch info := infos[e.At.layer()]; {
		case info == nil:
			found.add(damaged("%s is missing", layerName(e.At.layer())), e.ino)
		case e.At.offset()+e.bytes() > info.Size():
			found.add(damaged("%s is cut short", layerName(e.At.layer())), e.ino)
		case ok:
			summed = append(summed, e.span)
			return false
		}
		return true
	})
	b := make([]byte, readBlocks*BlockSize)
	for part := range parts(merged(summed)) {
		r := s.source(part.At)
		if checked.Once(ctx, infos[part.At.layer()], part.At.offset(), part.bytes(), func() bool {
			_, err := r.readChecked(b[:part.bytes()], part.At)
			return err == nil
		}) {
			continue
		}
		for at := part.At; at < part.end() && ctx.Err() == nil; at++ {
			if _, err := r.readChecked(b[:BlockSize], at); err != nil {
				found.add(err, runs[sort.Search(len(runs), func(i int) bool { return runs[i].At > at })-1].ino)
			}
		}
	}
	return context.Cause(ctx)
}

func (f findings) report(ctx context.Context, dir string) error {
	text := list(slices.Sorted(maps.Keys(f)), maxCauses)
	w, err := rebuild(ctx, dir)
	if err != nil {
		return errors.Join(damaged("%s", text), context.Cause(ctx))
	}
	defer w.files.Close()
	// An index that did not open has kept the contents from being read.
	if err := w.checkContents(ctx, w.files, w.runs(), f); err != nil {
		return err
	}
	touched := map[uint64]bool{}
	for _, inos := range f {
		for _, ino := range inos {
			touched[ino] = true
		}
	}
	var broken, doubtful []string
	w.eachPath(func(path string, _ uint64, e Entry) bool {
		if touched[e.Ino] {
			broken = append(broken, fmt.Sprintf("%q", path))
		} else if w.doubts(e.Ino) {
			doubtful = append(doubtful, fmt.Sprintf("%q", path))
		}
		return true
	})
	if len(broken) > 0 {
		text += "; these files cannot be read whole: " + list(broken, maxNames)
	}
	if w.doubts(RootIno) && w.doubts(w.nextIno) {
		text += "; any file may be missing, or as it was earlier"
	} else if len(doubtful) > 0 {
		text += "; these may be missing, or as they were earlier: " + list(doubtful, maxNames)
	}
	if w.lostRecords {
		text += "; some of the latest changes may be lost"
	}
	return damaged("%s", text)
}

func list(items []string, limit int) string {
	if len(items) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
	}
	return strings.Join(items, ", ")
}
