package store

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
)

// foundName is the directory for files whose own was lost.
const foundName = "lost+found"

// Salvage is [Clone] for a disk that may be damaged. If the index is, dst gets a
// new one. Contents keep their checksums, so those that are damaged still cannot be read.
func Salvage(ctx context.Context, src, dst string) error {
	_, files, _, err := inspect(src)
	files.Close()
	if err == nil {
		return Clone(src, dst)
	} else if !errors.Is(err, ErrDamaged) {
		return err
	}
	w, err := rebuild(ctx, src)
	if err != nil {
		return err
	}
	defer w.files.Close()
	w.mend()

	// The number of a layer that is missing must not be used again.
	top, used := w.space.top, int64(0)
	w.tree.each("", "", func(k, value string) bool {
		if used += int64(item{key: k, value: value}.size()); isRun(k) {
			top, used = max(top, decodeSpan(value).At.layer()), used+decodeSpan(value).bytes()
		}
		return true
	})
	var layers []uint32
	for _, l := range w.files.Layers {
		// After a crash, the last writes may be in the host's cache alone.
		if err := l.File.Sync(); err != nil {
			return err
		}
		layers = append(layers, l.Number)
	}
	if err := assemble(src, dst, head{}, layers, top+1); err != nil {
		return err
	}
	f, err := os.OpenFile(layerPath(dst, top+1), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	w.space.setTop(Layer{Number: top + 1, File: f}, 0)
	if err := w.tree.write(); err != nil {
		return err
	}
	h := head{Format: Format, Root: w.tree.root.home, NextIno: w.nextIno, Used: used, Image: min(used, w.base.Image)}
	writeCopy(w.space.copyFD(), h)
	if err := f.Sync(); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dst, headName), h.encode(), 0o600)
}

// eachPath visits each name under the root, and goes into a directory the first
// time that visit returns true for it.
func (w *wreck) eachPath(visit func(path string, dir uint64, e Entry) bool) {
	visit("/", 0, Entry{Ino: RootIno})
	w.eachPathIn("/", RootIno, map[uint64]bool{RootIno: true}, visit)
}

func (w *wreck) eachPathIn(top string, dir uint64, entered map[uint64]bool, visit func(string, uint64, Entry) bool) {
	entries, _ := w.List(dir) // The tree is in memory.
	for _, e := range entries {
		full := path.Join(top[:min(len(top), unix.PathMax)], e.Name)
		if visit(full, dir, e) && e.Type == unix.S_IFDIR && !entered[e.Ino] {
			entered[e.Ino] = true
			w.eachPathIn(full, e.Ino, entered, visit)
		}
	}
}

func (w *wreck) attrOf(ino uint64) (Attr, bool) {
	a := w.attr(ino)
	return a, w.tree.takeError() == nil
}

// mend makes one tree of what remains: each name leads to an inode, each
// directory has one name, and what has none gets one in lost+found.
func (w *wreck) mend() {
	bare := Attr{Mode: unix.S_IFDIR | 0o755, Links: 2, Size: BlockSize}
	var inos []uint64
	named, dirs := map[uint64]bool{RootIno: true}, map[uint64]bool{RootIno: true}
	w.tree.each("", "", func(k, value string) bool {
		if ino := numberIn(k); ino != 0 && len(k) >= keyPrefix {
			if len(inos) == 0 || inos[len(inos)-1] != ino {
				inos = append(inos, ino)
			}
			if k[keyPrefix-1] == kindEntry {
				dirs[ino], named[numberIn(value)] = true, true
			}
		}
		return true
	})
	for ino := range dirs {
		if _, ok := w.attrOf(ino); !ok {
			w.putAttr(ino, bare)
		}
	}
	var found uint64
	for _, ino := range inos {
		if a, ok := w.attrOf(ino); ok && a.Links > 0 && !named[ino] {
			if found == 0 {
				found, w.nextIno = w.nextIno, w.nextIno+1
				w.putAttr(found, bare)
				name := foundName
				for _, err := w.entry(RootIno, name); err == nil; _, err = w.entry(RootIno, name) {
					name += "+"
				}
				w.attach(RootIno, Entry{name, found, unix.S_IFDIR}, a.Ctime)
			}
			w.attach(found, Entry{strconv.FormatUint(ino, 10), ino, a.Type()}, a.Ctime)
		}
	}
	placed := map[uint64]bool{}
	w.eachPath(func(_ string, dir uint64, e Entry) bool {
		a, ok := w.attrOf(e.Ino)
		if dir != 0 && (!ok || a.Links == 0 || a.Type() != e.Type || a.IsDir() && placed[e.Ino]) {
			w.tree.delete(key(dir, kindEntry, e.Name))
			return false
		}
		placed[e.Ino] = true
		return true
	})
	// Where a table went with the end of its layer, the contents before it are given unchecked.
	for _, t := range w.space.sums {
		last, _ := t.entry(t.end() - 1)
		if readFull(w.space.fd(last), make([]byte, BlockSize), last.offset()) != nil {
			w.tree.delete(t.key())
		}
	}
}
