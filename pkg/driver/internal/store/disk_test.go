package store

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func noise(seed uint64, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

func noEdit(*Attr) {}

// A disk is an open store, used as a sandbox and its supervisor would.
type disk struct {
	*Store
	t     failer
	dir   string
	files Files
}

// newDisk makes an empty disk under scratch.
func newDisk(t failer, scratch string) string {
	var archive bytes.Buffer
	must(t, tar.NewWriter(&archive).Close())
	dir := besideOf(t, filepath.Join(scratch, "any", "disk"))
	must(t, Build(context.Background(), dir, &archive))
	return dir
}

func besideOf(t failer, dir string) string {
	parent, err := os.MkdirTemp(filepath.Dir(filepath.Dir(dir)), "")
	must(t, err)
	return filepath.Join(parent, "disk")
}

func open(t failer, dir string, opts Options) *disk {
	t.Helper()
	files, err := OpenFiles(dir)
	must(t, err)
	if opts.Boot == [16]byte{} {
		opts.Boot, err = BootID()
		must(t, err)
	}
	s, err := Open(files, opts)
	must(t, err)
	return &disk{s, t, dir, files}
}

// kill leaves the files as the death of the process would.
func (d *disk) kill() {
	d.Close()
	d.files.Close()
}

func (d *disk) snapshot() string {
	top, err := AddLayer(d.dir)
	must(d.t, err)
	d.files.Layers = append(d.files.Layers, top)
	capture, err := d.Seal(top)
	must(d.t, err)
	capture, err = d.Finish(capture)
	must(d.t, err)
	dst := besideOf(d.t, d.dir)
	must(d.t, Publish(d.dir, dst, capture))
	return dst
}

func clone(t failer, dir string) string {
	dst := besideOf(t, dir)
	must(t, Clone(dir, dst))
	return dst
}

func (d *disk) write(name string, data []byte) uint64 {
	d.t.Helper()
	ino, err := d.Create(RootIno, name, Attr{Mode: unix.S_IFREG | 0o644}, "")
	must(d.t, err)
	_, err = d.WriteAt(ino, data, 0, noEdit)
	must(d.t, err)
	return ino
}

func (d *disk) remove(name string) {
	e, err := d.Lookup(RootIno, name)
	must(d.t, err)
	must(d.t, d.Unlink(RootIno, name, 0))
	must(d.t, d.Release(e.Ino))
}

func (d *disk) contents(ino uint64) []byte {
	d.t.Helper()
	a, err := d.Stat(ino)
	must(d.t, err)
	b := bytes.Repeat([]byte{0xee}, int(a.Size)+10)
	n, err := d.ReadAt(ino, b, 0)
	must(d.t, err)
	return b[:n]
}

// expect checks that the root has just the given files.
func (d *disk) expect(want map[string][]byte) {
	d.t.Helper()
	entries, err := d.List(RootIno)
	must(d.t, err)
	for _, e := range entries {
		if data, ok := want[e.Name]; !ok || !bytes.Equal(d.contents(e.Ino), data) {
			d.t.Fatalf("%s is not as it should be (wanted: %t)", e.Name, ok)
		}
	}
	if len(entries) != len(want) {
		d.t.Fatalf("there are %d files, want %d", len(entries), len(want))
	}
}

// hostBytes is what some disks take on the host together.
func hostBytes(t failer, dirs ...string) (total int64) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		must(t, err)
		for _, e := range entries {
			info, err := e.Info()
			must(t, err)
			if st := info.Sys().(*syscall.Stat_t); !seen[st.Ino] {
				seen[st.Ino], total = true, total+st.Blocks*512
			}
		}
	}
	return total
}

func numbered(i int) string { return fmt.Sprint("file-", i) }

func (d *disk) reclaim() {
	d.t.Helper()
	must(d.t, (&Reclaimer{Dir: d.dir}).Reclaim(context.Background()))
}

// sweep is reclaim, however little there is to gain.
func (d *disk) sweep() {
	d.t.Helper()
	layers, err := listLayers(d.dir)
	must(d.t, err)
	files, err := OpenFilesReadOnly(d.dir)
	must(d.t, err)
	defer files.Close()
	stable, err := Open(files, Options{Boot: noBoot})
	must(d.t, err)
	must(d.t, (&Reclaimer{Dir: d.dir}).sweep(context.Background(), files, stable, layers))
}
