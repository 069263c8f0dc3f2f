package store

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestTreeIsAnOrderedMap(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		f, err := os.Create(filepath.Join(scratch, "layer"))
		must(t, err)
		defer f.Close()
		var p space
		var tr tree
		must(t, p.init([]Layer{{Number: 1, File: f}}, 0))
		tr.init(&p, span{})
		want, size := map[string]string{}, int64(0)
		for range rapid.IntRange(1, 12).Draw(t, "rounds") {
			first, count, step := rapid.IntRange(0, 999).Draw(t, "first"), rapid.IntRange(1, 600).Draw(t, "count"), rapid.IntRange(1, 997).Draw(t, "step")
			value, deleting := strings.Repeat("v", rapid.SampledFrom([]int{0, 40, 900, 5000}).Draw(t, "length")), rapid.Bool().Draw(t, "deleting")
			for i := range count {
				k := numbered((first+i*step)%1000) + strings.Repeat("k", 200)
				if deleting {
					size += tr.delete(k)
					delete(want, k)
				} else {
					size += tr.put(k, value)
					want[k] = value
				}
			}
			if rapid.Bool().Draw(t, "stored") {
				must(t, tr.write())
				tr.init(&p, tr.root.home)
			}
		}
		var keys []string
		tr.each("", "", func(k, value string) bool {
			if got, _ := tr.get(k); got != value || value != want[k] {
				t.Fatalf("%.12s has the wrong value", k)
			}
			keys, size = append(keys, k), size-int64(item{key: k, value: value}.size())
			return true
		})
		if must(t, tr.takeError()); !slices.Equal(keys, slices.Sorted(maps.Keys(want))) || size != 0 {
			t.Fatalf("the tree has %d keys, want %d, and its size is off by %d", len(keys), len(want), size)
		}
	})
}

// model is a root directory of files, some with several names.
type model struct {
	names map[string]uint64
	data  map[uint64][]byte
}

func (m model) files() map[string][]byte {
	files := map[string][]byte{}
	for name, ino := range m.names {
		files[name] = bytes.Clone(m.data[ino])
	}
	return files
}

func resized(b []byte, size int) []byte {
	return append(b[:min(size, len(b)):min(size, len(b))], make([]byte, max(0, size-len(b)))...)
}

// memoryScratch spares the many flushes of a property test a real disk.
func memoryScratch(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "sbx-test")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestFilesMatchAModelThroughKillsAndSnapshots(t *testing.T) {
	top := memoryScratch(t)
	rapid.Check(t, func(t *rapid.T) {
		scratch, err := os.MkdirTemp(top, "")
		must(t, err)
		defer os.RemoveAll(scratch)
		d := open(t, newDisk(t, scratch), Options{})
		defer func() { d.kill() }()
		m := model{map[string]uint64{}, map[uint64][]byte{}}
		snapshots := map[string]map[string][]byte{}
		name, offset := rapid.SampledFrom([]string{"a", "b", "c", "d"}), rapid.OneOf(rapid.IntRange(0, 10*BlockSize), rapid.SampledFrom([]int{0, BlockSize, 3 * BlockSize}))
		file := func() uint64 {
			n := name.Draw(t, "file")
			if m.names[n] == 0 {
				m.names[n] = d.write(n, nil)
			}
			return m.names[n]
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				ino, off := file(), offset.Draw(t, "offset")
				b := noise(rapid.Uint64().Draw(t, "seed"), 1+offset.Draw(t, "length"))
				_, err := d.WriteAt(ino, b, int64(off), noEdit)
				must(t, err)
				m.data[ino] = resized(m.data[ino], max(len(m.data[ino]), off+len(b)))
				copy(m.data[ino][off:], b)
			},
			"truncate": func(t *rapid.T) {
				ino, size := file(), offset.Draw(t, "size")
				must(t, d.Truncate(ino, int64(size), noEdit))
				m.data[ino] = resized(m.data[ino], size)
			},
			"allocate": func(t *rapid.T) {
				ino, off := file(), offset.Draw(t, "offset")
				grow := rapid.Bool().Draw(t, "grow")
				if must(t, d.Allocate(ino, int64(off), int64(off+5000), grow, noEdit)); grow {
					m.data[ino] = resized(m.data[ino], max(len(m.data[ino]), off+5000))
				}
			},
			"punch": func(t *rapid.T) {
				ino, off := file(), offset.Draw(t, "offset")
				end, size := off+offset.Draw(t, "length"), len(m.data[ino])
				must(t, d.Punch(ino, int64(off), int64(end), noEdit))
				clear(m.data[ino][min(off, size):min(end, size)])
			},
			"link": func(t *rapid.T) {
				ino, n := file(), name.Draw(t, "name")
				if err := d.Link(RootIno, n, ino, 0); m.names[n] == 0 {
					must(t, err)
					m.names[n] = ino
				} else if !errors.Is(err, unix.EEXIST) {
					t.Fatalf("a link over a name gave %v", err)
				}
			},
			"remove": func(t *rapid.T) {
				if n := name.Draw(t, "name"); m.names[n] != 0 {
					d.remove(n)
					delete(m.names, n)
				}
			},
			"rename": func(t *rapid.T) {
				from, to := name.Draw(t, "from"), name.Draw(t, "to")
				if m.names[from] != 0 && m.names[from] != m.names[to] {
					must(t, d.Rename(RootIno, from, RootIno, to, false, 0))
					must(t, d.ReleaseOrphans())
					m.names[to] = m.names[from]
					delete(m.names, from)
				}
			},
			"sync":       func(t *rapid.T) { must(t, d.Sync()) },
			"settle":     func(t *rapid.T) { must(t, d.Settle()) },
			"checkpoint": func(t *rapid.T) { must(t, d.update(func() error { return d.checkpoint(nil) })) },
			"snapshot":   func(*rapid.T) { snapshots[d.snapshot()] = m.files() },
			"fold": func(t *rapid.T) {
				must(t, d.fold())
				snapshots[d.snapshot()] = m.files()
			},
			"failed snapshot": func(t *rapid.T) {
				top, err := AddLayer(d.dir)
				must(t, err)
				if d.files.Layers = append(d.files.Layers, top); rapid.Bool().Draw(t, "sealed") {
					capture, err := d.Seal(top)
					if must(t, err); rapid.Bool().Draw(t, "finished") {
						_, err = d.Finish(capture)
						must(t, err)
					}
				}
			},
			"sweep": func(t *rapid.T) {
				for dir := range snapshots {
					must(t, errors.Join(Check(context.Background(), dir), os.RemoveAll(dir)))
				}
				clear(snapshots)
				d.sweep()
			},
			"check": func(t *rapid.T) { must(t, Check(context.Background(), d.dir)) },
			"kill": func(t *rapid.T) {
				d.kill()
				if rapid.Bool().Draw(t, "cloned") {
					snapshots[clone(t, d.dir)] = m.files()
				}
				d = open(t, d.dir, Options{})
			},
			"": func(*rapid.T) { d.expect(m.files()) },
		})
		for dir, files := range snapshots {
			s := open(t, dir, Options{Boot: [16]byte{1}})
			s.expect(files)
			s.kill()
		}
		for n := range m.names {
			d.remove(n)
		}
		if d.space.used != d.base.Image {
			t.Fatalf("with every file gone, %d bytes are still counted", d.space.used-d.base.Image)
		}
	})
}
