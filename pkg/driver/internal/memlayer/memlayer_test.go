package memlayer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/sys/filesum"
)

const limit = 1 << 40

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A guest's pages are each filled with one number.
type guest struct {
	t       rapid.TB
	root    string
	pages   map[uint64]uint64
	tracker *Tracker
	stack   *Stack
}

func (g *guest) newDir() string {
	dir, err := os.MkdirTemp(g.root, "")
	must(g.t, err)
	return dir
}

func boot(t rapid.TB, root string) *guest {
	g := &guest{t: t, root: root, pages: map[uint64]uint64{}, tracker: NewTracker()}
	var err error
	g.stack, err = NewStack(g.newDir())
	must(t, err)
	return g
}

func filled(value uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, value), PageSize/8)
}

// eachRun visits the pages in the longest runs that they make.
func (g *guest) eachRun(visit func(page uint64, data []byte) error) {
	pages := slices.Sorted(maps.Keys(g.pages))
	for i := 0; i < len(pages); {
		first, data := pages[i], []byte(nil)
		for ; i < len(pages) && pages[i] == first+uint64(len(data)/PageSize); i++ {
			data = append(data, filled(g.pages[pages[i]])...)
		}
		must(g.t, visit(first, data))
	}
}

// The steps of a capture, after any of which it may fail.
const (
	begun = iota
	precopied
	finished
	pushed
)

// capture runs meanwhile, if there is one, after a precopy.
func (g *guest) capture(until int, meanwhile func()) (dir string) {
	dir = g.newDir()
	layer, c, err := g.stack.Begin(context.Background(), dir)
	must(g.t, err)
	defer layer.Close()
	if until == begun {
		return dir
	}
	w := g.tracker.Begin(c, layer)
	if meanwhile != nil {
		g.eachRun(w.Precopy)
		meanwhile()
	}
	if until == precopied {
		return dir
	}
	g.eachRun(w.Add)
	if changes := w.Finish(); until == pushed {
		_, err = g.stack.Push(context.Background(), dir, changes, nil)
		must(g.t, err)
	}
	return dir
}

// restore gives a new guest, after checking that dir has the wanted pages and no others.
func (g *guest) restore(dir string, want map[uint64]uint64) *guest {
	child := boot(g.t, g.root)
	child.pages = maps.Clone(want)
	sums, err := filesum.Read(dir)
	must(g.t, err)
	for name, sum := range sums {
		must(g.t, sum.Check(context.Background(), filepath.Join(dir, name)))
	}
	saved, err := child.stack.Restore(dir, sums, limit)
	must(g.t, err)
	defer saved.Close()
	if index := saved.Index; index.Bytes() != int64(len(want))*PageSize {
		g.t.Fatalf("%d bytes were saved of %d pages", index.Bytes(), len(want))
	}
	child.eachRun(func(page uint64, want []byte) error {
		got := make([]byte, len(want))
		if must(g.t, saved.Read(page, got)); !bytes.Equal(got, want) {
			g.t.Fatalf("the run at page %d is wrong", page)
		}
		child.tracker.Restored(page, got)
		return nil
	})
	return child
}

func layerBytes(t rapid.TB, dir string) (layers int, total int64) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.pages"))
	must(t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		must(t, err)
		total += info.Size()
	}
	return len(paths), total
}

// inMemory avoids thousands of flushes.
func inMemory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "sbx-test")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestEveryCaptureHasEveryPageAmidFailuresAndDamage(t *testing.T) {
	root := inMemory(t)
	rapid.Check(t, func(t *rapid.T) {
		g := boot(t, root)
		g.root = g.newDir()
		defer os.RemoveAll(g.root)
		change := func() {
			first := rapid.Uint64Range(50, 75).Draw(t, "page") + rapid.SampledFrom([]uint64{0, 0, 1 << 33}).Draw(t, "far")
			// Few values, so that pages often go back to what an earlier capture saw. 0 frees them.
			pages, value := rapid.Uint64Range(1, 10).Draw(t, "pages"), rapid.Uint64Range(0, 3).Draw(t, "value")
			for page := first; page < first+pages; page++ {
				if g.pages[page] = page<<8 | value; value == 0 {
					delete(g.pages, page)
				}
			}
		}
		capture := func(t *rapid.T, until int) string {
			if rapid.Bool().Draw(t, "precopy") {
				return g.capture(until, change)
			}
			return g.capture(until, nil)
		}
		t.Repeat(map[string]func(*rapid.T){
			"change":         func(*rapid.T) { change() },
			"fail":           func(t *rapid.T) { capture(t, rapid.IntRange(begun, finished).Draw(t, "until")) },
			"go on":          func(t *rapid.T) { g.restore(capture(t, pushed), g.pages) },
			"follow a child": func(t *rapid.T) { g = g.restore(capture(t, pushed), g.pages) },
			"damage a layer": func(t *rapid.T) {
				if len(g.stack.sums) == 0 {
					t.Skip()
				}
				name := rapid.SampledFrom(slices.Sorted(maps.Keys(g.stack.sums))).Draw(t, "layer")
				f, err := os.OpenFile(filepath.Join(g.stack.dir, name), os.O_WRONLY, 0)
				must(t, err)
				_, err = f.WriteAt([]byte("rot"), rapid.Int64Range(0, g.stack.sums[name].Bytes-3).Draw(t, "at"))
				must(t, err, f.Close())
			},
		})
	})
}

func TestACaptureWritesWhatChangedAndALineageStaysSmall(t *testing.T) {
	const pages, changed = 100, 2
	g := boot(t, inMemory(t))
	for page := range uint64(pages) {
		g.pages[page] = page
	}
	g = g.restore(g.capture(pushed, nil), g.pages)
	for generation := uint64(1); generation <= 500; generation++ {
		for i := range uint64(changed) {
			g.pages[(generation*changed+i)*7%pages] = generation<<32 | i
		}
		top := layerFile(g.stack.top)
		dir := g.capture(pushed, nil)
		if added := g.stack.sums[top].Bytes; generation < fewLayers && added != changed*PageSize {
			t.Fatalf("generation %d wrote %d bytes", generation, added)
		}
		for _, dir := range []string{dir, g.stack.dir} {
			if layers, total := layerBytes(t, dir); layers > fewLayers || total > 2*pages*PageSize {
				t.Fatalf("generation %d has %d layers of %d bytes", generation, layers, total)
			}
		}
		if generation%100 == 0 {
			g = g.restore(dir, g.pages)
		}
		must(t, os.RemoveAll(dir))
	}
	maps.DeleteFunc(g.pages, func(page, _ uint64) bool { return page >= 3 })
	if _, total := layerBytes(t, g.capture(pushed, nil)); total > 2*3*PageSize {
		t.Errorf("3 pages keep %d bytes", total)
	}
}

func TestABadIndexIsRefused(t *testing.T) {
	for i, x := range []Index{
		{{Page: 0, Pages: 0, Layer: 1}},
		{{Page: 5, Pages: 2, Layer: 1}, {Page: 6, Pages: 1, Layer: 1}},
		{{Page: 1<<64 - 1, Pages: 1, Layer: 1}},
		{{Pages: 2, Layer: 1, Block: 1<<32 - 1}},
		{{Pages: 1, Layer: 1, Block: 10}},
		{{Pages: 1, Layer: 2}},
		{{Pages: 6, Layer: 1}, {Page: 6, Pages: 6, Layer: 1}},
	} {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			g, dir := boot(t, t.TempDir()), t.TempDir()
			must(t, writeIndex(filepath.Join(dir, IndexFile), x))
			if _, err := g.stack.Restore(dir, filesum.Sums{layerFile(1): {Bytes: 10 * PageSize}}, 10*PageSize); !errors.Is(err, errIndex) {
				t.Errorf("got %v", err)
			}
		})
	}
}
