package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"sbx/internal/sys/durable"
)

func overwrite(t failer, path string, off int64, change func([]byte), length int) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	b := make([]byte, length)
	n, _ := f.ReadAt(b, off)
	change(b[:n])
	_, err = f.WriteAt(b[:n], off)
	must(t, err)
}

func invert(b []byte) {
	for i := range b {
		b[i] = ^b[i]
	}
}

func flip(t failer, dir string, at addr, off int64) {
	overwrite(t, layerPath(dir, at.layer()), at.offset()+off, invert, 1)
}

// readable gives the files of the root that can be read whole. Any other failure than damage fails the test.
func readable(t failer, dir string) map[string][]byte {
	t.Helper()
	got := map[string][]byte{}
	failed := func(err error) bool {
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("got %v", err)
		}
		return err != nil
	}
	files, err := OpenFilesReadOnly(dir)
	if failed(err) {
		return got
	}
	defer files.Close()
	boot, err := BootID()
	must(t, err)
	s, err := Open(files, Options{Boot: boot})
	if failed(err) {
		return got
	}
	entries, err := s.List(RootIno)
	failed(err)
	for _, e := range entries {
		a, err := s.Stat(e.Ino)
		b := make([]byte, min(max(a.Size, 0), 8*mib))
		if err == nil && e.Type == unix.S_IFREG {
			_, err = s.ReadAt(e.Ino, b, 0)
		}
		if !failed(err) && e.Type == unix.S_IFREG {
			got[e.Name] = b
		}
	}
	return got
}

func salvaged(t failer, dir string) map[string][]byte {
	t.Helper()
	dst := besideOf(t, dir)
	must(t, Salvage(context.Background(), dir, dst))
	return readable(t, dst)
}

func same(a, b map[string][]byte) bool { return maps.EqualFunc(a, b, bytes.Equal) }

func TestADamagedBlockIsNeverServedOrCopied(t *testing.T) {
	for name, rest := range map[string]func(*disk) string{
		"a capture": (*disk).snapshot,
		"its parent": func(d *disk) string {
			d.snapshot()
			return d.dir
		},
		"a pause": func(d *disk) string {
			must(t, d.Settle())
			return d.dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := open(t, newDisk(t, t.TempDir()), Options{})
			data := noise(1, 100*BlockSize+7)
			ino := d.write("hit", data)
			d.write("spared", data)
			at := d.extent(ino, 40).cut(40, 41).At
			dir := rest(d)
			d.kill()
			flip(t, dir, at, 9)
			if err := Check(t.Context(), dir); err == nil || !strings.Contains(err.Error(), `"/hit"`) || strings.Contains(err.Error(), "spared") {
				t.Errorf("the check gave %v", err)
			}

			d = open(t, dir, Options{})
			defer d.kill()
			b := make([]byte, len(data))
			if n, err := d.ReadAt(ino, b, 0); n != 40*BlockSize || !errors.Is(err, ErrDamaged) || !bytes.Equal(b, append(data[:n:n], make([]byte, len(b)-n)...)) {
				t.Errorf("read %d bytes, and got %v", n, err)
			}
			if n, err := d.ReadAt(ino, b, 41*BlockSize+1); err != nil || !bytes.Equal(b[:n], data[41*BlockSize+1:]) {
				t.Errorf("after the damage, read %d bytes and got %v", n, err)
			}
			for block := range int64(101) {
				w, err := d.Window(ino, block*BlockSize, 0, 101*BlockSize)
				if covers := w.Start <= 40*BlockSize && w.Start+w.Length > 40*BlockSize; covers || errors.Is(err, ErrDamaged) != (block == 40) {
					t.Fatalf("block %d is mapped with %+v, %v", block, w, err)
				}
			}
			if _, err := d.WriteAt(ino, []byte("part"), 40*BlockSize, noEdit); !errors.Is(err, ErrDamaged) {
				t.Errorf("a write to a part of it gave %v", err)
			}
			for range foldEvery {
				dir = d.snapshot()
			}
			if got := readable(t, dir); !same(got, map[string][]byte{"spared": data}) {
				t.Errorf("after a fold, %d files can be read", len(got))
			}
			_, err := d.WriteAt(ino, data[40*BlockSize:][:BlockSize], 40*BlockSize, noEdit)
			must(t, errors.Join(err, d.Sync(), Check(t.Context(), d.dir)))
			d.expect(map[string][]byte{"hit": data, "spared": data})
		})
	}
}

// history makes a disk with two sealed layers and a third that was settled, or only synced.
func history(t failer, scratch string, settled bool) (dir string, want map[string][]byte) {
	d := open(t, newDisk(t, scratch), Options{})
	defer d.kill()
	want = map[string][]byte{}
	for i := range 300 {
		want[numbered(i)] = noise(uint64(i), 1+i*53%9000)
		if d.write(numbered(i), want[numbered(i)]); i%7 == 6 {
			d.remove(numbered(i - 3))
			delete(want, numbered(i-3))
		}
		if i == 100 || i == 200 {
			must(t, os.RemoveAll(d.snapshot()))
		}
	}
	if must(t, d.Sync()); settled {
		must(t, d.Settle())
	}
	return d.dir, want
}

func copyOf(t failer, dir string) string {
	dst := besideOf(t, dir)
	entries, err := os.ReadDir(dir)
	must(t, errors.Join(err, os.Mkdir(dst, 0o700)))
	for _, e := range entries {
		must(t, durable.Copy(filepath.Join(dir, e.Name()), filepath.Join(dst, e.Name())))
	}
	return dst
}

func TestTheHeadIsNotNeeded(t *testing.T) {
	for _, settled := range []bool{true, false} {
		original, want := history(t, memoryScratch(t), settled)
		for name, spoil := range map[string]func(path string){
			"emptied":  func(path string) { must(t, os.Truncate(path, 0)) },
			"removed":  func(path string) { must(t, os.Remove(path)) },
			"garbled":  func(path string) { overwrite(t, path, 20, invert, 8) },
			"of later": func(path string) { overwrite(t, path, int64(len(headMagic)), invert, 1) },
		} {
			dir := copyOf(t, original)
			spoil(filepath.Join(dir, headName))
			if err := Check(t.Context(), dir); !errors.Is(err, ErrHeadCopied) || !same(readable(t, clone(t, dir)), want) {
				t.Errorf("%s: a clone lacks files, or the check gave %v", name, err)
			}
			d := open(t, dir, Options{})
			d.expect(want)
			d.kill()
			must(t, Check(t.Context(), dir))

			// The first format had no copy.
			dir = copyOf(t, original)
			spoil(filepath.Join(dir, headName))
			flip(t, dir, addrOf(4, headBlock), 0)
			if err := Check(t.Context(), dir); !errors.Is(err, ErrDamaged) || !same(salvaged(t, dir), want) {
				t.Errorf("%s, settled %t, with no copy: the salvage lacks files, or the check gave %v", name, settled, err)
			}
		}
	}
}

func TestTheRootOfTheIndexIsNotNeeded(t *testing.T) {
	for _, settled := range []bool{true, false} {
		dir, want := history(t, memoryScratch(t), settled)
		d := open(t, dir, Options{})
		d.kill()
		flip(t, dir, d.base.Root.At, 20)
		if err := Check(t.Context(), dir); !errors.Is(err, ErrDamaged) || !same(salvaged(t, dir), want) {
			t.Errorf("settled %t: the salvage lacks files, or the check gave %v", settled, err)
		}
	}
}

func TestADamagedRecordCostsOnlyItsOwnChange(t *testing.T) {
	dir, want := history(t, memoryScratch(t), false)
	dir = clone(t, dir)
	d := open(t, dir, Options{})
	d.kill()
	flip(t, dir, d.base.Journal, 2000)
	if err := Check(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "latest changes") {
		t.Errorf("the check gave %v", err)
	}
	got := salvaged(t, dir)
	if maps.DeleteFunc(want, func(name string, data []byte) bool { return bytes.Equal(got[name], data) }); len(want) > 1 {
		t.Errorf("%d files are lost", len(want))
	}
}

func TestAnyDamageIsNamedAndNothingWrongIsServed(t *testing.T) {
	original, want := history(t, memoryScratch(t), true)
	var blocks []addr
	for layer := uint32(2); layer <= 4; layer++ {
		f, err := os.Open(layerPath(original, layer))
		must(t, err)
		must(t, durable.EachExtent(f, func(offset, length int64) error {
			for i := range blocksFor(length) {
				blocks = append(blocks, addrOf(layer, offset/BlockSize+i))
			}
			return nil
		}))
		f.Close()
	}
	rapid.Check(t, func(t *rapid.T) {
		dir := copyOf(t, original)
		defer os.RemoveAll(filepath.Dir(dir))
		at := blocks[rapid.Uint64().Draw(t, "block")*2654435761%uint64(len(blocks))]
		path, off := layerPath(dir, at.layer()), at.offset()+rapid.Int64Range(0, BlockSize-1).Draw(t, "byte")
		kind := rapid.SampledFrom([]string{"byte", "byte", "byte", "zeros", "cut", "removed"}).Draw(t, "kind")
		switch kind {
		case "byte":
			overwrite(t, path, off, invert, 1)
		case "zeros":
			overwrite(t, path, off, func(b []byte) { clear(b) }, rapid.IntRange(1, 200*BlockSize).Draw(t, "length"))
		case "cut":
			must(t, os.Truncate(path, off))
		case "removed":
			must(t, os.Remove(path))
		}
		found, got := Check(context.Background(), dir), readable(t, dir)
		for name, data := range got {
			if other, ok := want[name]; !ok || !bytes.Equal(data, other) {
				t.Fatalf("%s was served wrong; the check gave %v", name, found)
			}
		}
		if len(got) < len(want) && !errors.Is(found, ErrDamaged) {
			t.Fatalf("%d files are lost, and the check gave %v", len(want)-len(got), found)
		}
		got, lost := salvaged(t, dir), 0
		for name, data := range want {
			if bytes.Equal(got[name], data) {
				continue
			}
			lost++
			if text := found.Error(); kind == "byte" && !strings.Contains(text, fmt.Sprintf(`"/%s"`, name)) && !strings.Contains(text, `"/"`) && !strings.Contains(text, " more") {
				t.Fatalf("%s is lost, and the check gave %v", name, found)
			}
		}
		// A leaf of the index has at most so many names.
		if kind == "byte" && lost > 140 {
			t.Fatalf("one byte cost %d files", lost)
		}
	})
}

// FuzzIndex changes a node and mends its checksum, as a stranger's archive might.
func FuzzIndex(f *testing.F) {
	for i := range 40 {
		f.Add(uint8(i), uint16(i*i*7), noise(uint64(i), 1+i%9))
		f.Add(uint8(0), uint16(i*3), []byte{byte(i * 7)})
	}
	original, _ := history(f, f.TempDir(), true)
	s, files, _, err := inspect(original)
	must(f, err)
	var nodes []span
	must(f, walk(s.space.fds, s.base.Root, 0, func(n *node) { nodes = append(nodes, n.home) }))
	files.Close()
	f.Fuzz(func(t *testing.T, which uint8, off uint16, data []byte) {
		dir := filepath.Join(memoryScratch(t), "a", "disk")
		must(t, os.MkdirAll(filepath.Dir(dir), 0o700))
		must(t, durable.ShareDir(original, dir))
		at := nodes[int(which)%len(nodes)]
		path := layerPath(dir, at.At.layer())
		must(t, errors.Join(os.Remove(path), durable.Copy(layerPath(original, at.At.layer()), path)))
		overwrite(t, path, at.At.offset(), func(b []byte) {
			length := le.Uint32(b[4:])
			copy(b[8+uint32(off)%(length-8):length], data)
			le.PutUint32(b, crc32.ChecksumIEEE(b[4:length]))
		}, int(at.bytes()))
		if err := Check(t.Context(), dir); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		readable(t, dir)
		salvaged(t, dir)
	})
}

func BenchmarkChecksums(b *testing.B) {
	const size = 256 * mib
	d := open(b, newDisk(b, b.TempDir()), Options{})
	defer d.kill()
	ino := d.write("big", noise(1, size))
	must(b, d.update(func() error { return d.checkpoint(nil) }))
	b.Run("make", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			_, err := d.space.sum(d.base.Root)
			must(b, err)
		}
	})
	for _, name := range []string{"read-unchecked", "read-checked"} {
		for _, length := range []int{100, 128 << 10} {
			b.Run(fmt.Sprint(name, "-", length), func(b *testing.B) {
				b.SetBytes(int64(length))
				for buffer, off := make([]byte, length), int64(0); b.Loop(); off = (off + 128<<10) % size {
					_, err := d.ReadAt(ino, buffer, off)
					must(b, err)
				}
			})
		}
		must(b, d.Settle())
	}
}

func TestALostTopLayerIsNotTakenForAnEarlierState(t *testing.T) {
	d := open(t, clone(t, newDisk(t, t.TempDir())), Options{})
	d.write("never synced", noise(1, 10))
	d.kill()
	must(t, os.Remove(layerPath(d.dir, d.space.top)))
	if err := Check(t.Context(), d.dir); !errors.Is(err, ErrDamaged) {
		t.Errorf("the check gave %v", err)
	}
}

func TestAChangeThatMeetsADamagedNodeIsUndone(t *testing.T) {
	original, want := history(t, memoryScratch(t), true)
	s, files, _, err := inspect(original)
	must(t, err)
	var leaves []span
	must(t, walk(s.space.fds, s.base.Root, 0, func(n *node) {
		if n.level == 0 && numberIn(n.items[0].key) > RootIno {
			leaves = append(leaves, n.home)
		}
	}))
	files.Close()
	for _, leaf := range leaves {
		dir := copyOf(t, original)
		flip(t, dir, leaf.At, 20)
		d := open(t, dir, Options{})
		after, refused := map[string][]byte{}, 0
		for name, data := range want {
			// The names change first, and then the file's own attributes.
			if err := d.Rename(RootIno, name, RootIno, "moved-"+name, false, 0); errors.Is(err, ErrDamaged) {
				after[name], refused = data, refused+1
			} else {
				must(t, err)
				after["moved-"+name] = data
			}
		}
		if refused == 0 || refused > len(want)/4 {
			t.Errorf("one node prevented %d of %d changes", refused, len(want))
		}
		must(t, d.Settle())
		d.kill()
		flip(t, dir, leaf.At, 20)
		if !same(readable(t, dir), after) {
			t.Error("with the node mended, the files are not as the changes said")
		}
	}
}
