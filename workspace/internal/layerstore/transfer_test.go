package layerstore

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/internal/testkit/testbucket"
)

type failer interface {
	Helper()
	Fatal(...any)
	Context() context.Context
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

func newStore() (Store, *testbucket.Bucket) {
	b := new(testbucket.Bucket)
	return Store{Place{"bucket", "p"}, b}, b
}

func newHost(t testing.TB) *Host { return &Host{Home: layout.Home(t.TempDir())} }

// put makes a snapshot with one file.
func (h *Host) put(t failer, name string, data []byte) layout.Machine {
	dir := h.Home.Snapshot(name).Machine()
	must(t, os.MkdirAll(dir.Disk(), 0o700))
	must(t, os.WriteFile(fileIn(dir), data, 0o600))
	return dir
}

func fileIn(dir layout.Machine) string { return filepath.Join(dir.Disk(), "1.layer") }

func (h *Host) send(ctx context.Context, s Store, name string, verify bool) (int64, error) {
	dir := h.Home.Snapshot(name).Machine()
	m, err := h.Describe(ctx, dir)
	if err != nil {
		return 0, err
	}
	a, _ := s.Snapshot(name)
	return Send{Store: s, Manifest: m, Dir: dir, Verify: verify}.To(ctx, a)
}

func (h *Host) fetch(ctx context.Context, s Store, name, as string) ([]byte, error) {
	a, _ := s.Snapshot(name)
	m, err := s.Read(ctx, a)
	if err != nil {
		return nil, err
	}
	dst := h.Home.Snapshot(as).Machine()
	if err := (Fetch{Host: h, Store: s, Manifest: m, Admit: func(int64) (func(), error) { return func() {}, nil }}).Into(ctx, dst); err != nil {
		return nil, err
	}
	return os.ReadFile(fileIn(dst))
}

func sent(t *testing.T, h *Host, s Store, name string) int64 {
	t.Helper()
	n, err := h.send(t.Context(), s, name, false)
	must(t, err)
	return n
}

func arrives(t failer, h *Host, s Store, name, as string, want []byte) {
	t.Helper()
	got, err := h.fetch(t.Context(), s, name, as)
	if must(t, err); !bytes.Equal(got, want) {
		t.Fatal("the file came back changed")
	}
}

func countLayers(b *testbucket.Bucket, verb string) *atomic.Int64 {
	n := new(atomic.Int64)
	b.Before = func(v, key string) error {
		if v == verb && strings.Contains(key, layersDir) {
			n.Add(1)
		}
		return nil
	}
	return n
}

func TestAnyFileComesBackWithItsHoles(t *testing.T) {
	edges := rapid.SampledFrom([]int{0, 1, blockSize - 1, blockSize, maxInline, maxInline + 1, 3*blockSize + 7, 99 * blockSize, windowSize - 1, windowSize, windowSize + 1})
	rapid.Check(t, func(r *rapid.T) {
		data := make([]byte, edges.Draw(r, "length"))
		runs := rapid.IntRange(0, 4).Draw(r, "runs")
		for i := range runs {
			copy(data[max(min(edges.Draw(r, "at")-i, len(data)), 0):], noise(uint64(i), rapid.IntRange(1, 2*blockSize).Draw(r, "size")))
		}
		from, to := newHost(t), newHost(t)
		defer os.RemoveAll(string(from.Home))
		s, _ := newStore()
		from.put(r, "a", data)
		_, err := from.send(r.Context(), s, "a", false)
		must(r, err)
		arrives(r, to, s, "a", "a", data)
		if taken := host.Allocated(fileIn(to.Home.Snapshot("a").Machine())); taken > int64(3*runs+3)*blockSize {
			r.Fatalf("%d runs of data take %d bytes", runs, taken)
		}
	})
}

func TestOnlyWhatChangedIsMoved(t *testing.T) {
	from, to := newHost(t), newHost(t)
	s, b := newStore()
	one := noise(1, 3*windowSize)
	two := bytes.Clone(one)
	two[windowSize+5]++
	from.put(t, "one", one)
	from.put(t, "two", two)
	sent(t, from, s, "one")
	if n := sent(t, from, s, "two"); n > maxPacked {
		t.Fatalf("one changed byte sent %d", n)
	}
	arrives(t, to, s, "one", "one", one)
	gets := countLayers(b, "get")
	arrives(t, to, s, "two", "two", two)
	arrives(t, to, s, "one", "again", one)
	first, _ := os.Stat(fileIn(to.Home.Snapshot("one").Machine()))
	again, _ := os.Stat(fileIn(to.Home.Snapshot("again").Machine()))
	if gets.Load() != 1 || !os.SameFile(first, again) {
		t.Fatalf("fetched %d layers; the same file is shared: %t", gets.Load(), os.SameFile(first, again))
	}
}

// damageInPlace changes a file as a failing disk does, and leaves its time.
func damageInPlace(t *testing.T, path string) {
	info, err := os.Stat(path)
	must(t, err)
	must(t, os.WriteFile(path, noise(99, int(info.Size())), 0o600))
	must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}

func TestAFileIsReadOnceAndItsDamageGoesNoFurther(t *testing.T) {
	h, data := newHost(t), noise(1, 99_000)
	s, _ := newStore()
	dir := h.put(t, "a", data)
	sent(t, h, s, "a")
	damageInPlace(t, fileIn(dir))
	if n := sent(t, h, s, "a"); n != 0 {
		t.Fatalf("it was read again, and %d bytes were sent", n)
	}
	arrives(t, h, s, "a", "mended", data)
	empty, _ := newStore()
	if _, err := h.send(t.Context(), empty, "a", false); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Fatalf("sending the damaged file: %v", err)
	}
}

func TestAFileThatAGuestMayWriteIsNeverLinked(t *testing.T) {
	from, to, data := newHost(t), newHost(t), noise(1, 99_000)
	s, b := newStore()
	from.put(t, "a", data)
	sent(t, from, s, "a")
	own := to.Home.Workspace("w").Machine()
	must(t, os.MkdirAll(own.Disk(), 0o700))
	must(t, os.WriteFile(fileIn(own), data, 0o600))
	gets := countLayers(b, "get")
	arrives(t, to, s, "a", "a", data)
	damageInPlace(t, fileIn(own))
	if now, _ := os.ReadFile(fileIn(to.Home.Snapshot("a").Machine())); !bytes.Equal(now, data) || gets.Load() != 0 {
		t.Fatalf("the workspace's write reached the snapshot, or %d layers were fetched", gets.Load())
	}
}

func TestADamagedLayerIsRefusedAndCanBeMended(t *testing.T) {
	from, to, data := newHost(t), newHost(t), noise(1, 99_000)
	s, b := newStore()
	from.put(t, "a", data)
	sent(t, from, s, "a")
	layers, _ := b.List(t.Context(), s.key(layersDir))
	for _, wrong := range [][]byte{nil, []byte("junk"), pack(noise(2, bitmapSize+25*blockSize)), pack(make([]byte, 3*maxLayer))} {
		must(t, b.Put(t.Context(), layers[0].Key, wrong))
		if _, err := to.fetch(t.Context(), s, "a", "a"); err == nil || !strings.Contains(err.Error(), layers[0].Key) {
			t.Fatalf("fetching it: %v", err)
		}
	}
	_, err := from.send(t.Context(), s, "a", true)
	must(t, err)
	arrives(t, to, s, "a", "a", data)
}

func BenchmarkSend(b *testing.B) {
	h, data := newHost(b), noise(1, 16*windowSize)
	h.put(b, "a", data)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		s, _ := newStore()
		must(b, os.RemoveAll(h.Home.LayerIndex()))
		_, err := h.send(b.Context(), s, "a", false)
		must(b, err)
	}
}
