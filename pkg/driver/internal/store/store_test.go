package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

const mib = 1 << 20

func TestTheHostsDeathGoesBackToTheLastSync(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	synced := map[string][]byte{"sealed": noise(1, 3*BlockSize), "deleted": noise(2, mib)}
	sealed := d.write("sealed", synced["sealed"])
	d.snapshot()
	d.write("deleted", synced["deleted"])
	must(t, d.Sync())
	// None of these reaches the head, and their data may not reach the host's disk.
	d.remove("deleted")
	d.write("late", noise(3, 100))
	_, err := d.WriteAt(sealed, []byte("late"), 10, noEdit)
	must(t, err)
	must(t, d.update(func() error { return d.checkpoint(nil) }))
	d.kill()
	for range 2 {
		d = open(t, d.dir, Options{Boot: [16]byte{1}})
		d.expect(synced)
		// The lost records must not come back after new ones.
		d.write("new", nil)
		d.remove("new")
		d.kill()
	}
}

func TestManyFilesAreWrittenAtOnceAndOutliveAKill(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	const writers, each = 4, 4000 // enough to fill a segment of the journal
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := w * each; i < (w+1)*each; i++ {
				ino, err := d.Create(RootIno, numbered(i), Attr{Mode: unix.S_IFREG}, "")
				if err == nil && i%16 == 0 {
					_, err = d.WriteAt(ino, []byte(numbered(i)), 0, noEdit)
				}
				if err == nil && i == each/8 {
					err = d.Sync()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if d.journal.records >= writers*each {
		t.Fatal("there was no checkpoint")
	}
	d.kill()
	want := map[string][]byte{}
	for i := range writers * each {
		if want[numbered(i)] = nil; i%16 == 0 {
			want[numbered(i)] = []byte(numbered(i))
		}
	}
	d = open(t, d.dir, Options{})
	defer d.kill()
	d.expect(want)
}

func TestASnapshotHoldsOnlyTheBlocksThatChanged(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	defer d.kill()
	ino := d.write("big", noise(1, 16*mib))
	first := d.snapshot()
	before := hostBytes(t, d.dir, first)
	_, err := d.WriteAt(ino, noise(2, 100_000), 5*mib+1, noEdit)
	must(t, err)
	second := d.snapshot()
	if grew := hostBytes(t, d.dir, first, second, clone(t, second)) - before; grew > 200_000 {
		t.Fatalf("a change of 100 kB took %d bytes", grew)
	}
}

func TestALongLineageKeepsFewLayers(t *testing.T) {
	d := open(t, newDisk(t, memoryScratch(t)), Options{})
	want := map[string][]byte{}
	for i := range 200 {
		want[numbered(i)] = noise(uint64(i), 5000)
		d.write(numbered(i), want[numbered(i)])
		next, old := d.snapshot(), d.dir
		d.kill()
		must(t, os.RemoveAll(old))
		d = open(t, next, Options{})
		if n := len(d.files.Layers); n > foldEvery+1 {
			t.Fatalf("generation %d has %d layers", i, n)
		}
	}
	defer d.kill()
	d.expect(want)
}

func TestDeletedFilesGoBackToTheHost(t *testing.T) {
	keep := map[string][]byte{"kept": noise(1, 10_000)}
	for name, after := range map[string]func(*disk) *disk{
		"at a sync": func(d *disk) *disk {
			d.remove("big")
			must(t, d.Sync())
			return d
		},
		"after a kill": func(d *disk) *disk {
			d.remove("big")
			d.kill()
			d = open(t, d.dir, Options{})
			must(t, d.Settle())
			return d
		},
		"once no snapshot has them": func(d *disk) *disk {
			must(t, os.RemoveAll(d.snapshot()))
			d.remove("big")
			must(t, d.Sync())
			d.reclaim()
			return d
		},
	} {
		d := open(t, newDisk(t, t.TempDir()), Options{})
		d.write("big", make([]byte, minSlack+mib))
		d.write("kept", keep["kept"])
		must(t, d.Sync())
		d = after(d)
		if d.expect(keep); hostBytes(t, d.dir) > mib {
			t.Errorf("%s: the disk still takes %d bytes", name, hostBytes(t, d.dir))
		}
		d.kill()
	}
}

func TestTheLimitAndTheReserveRefuseGrowthButNotRemoval(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{Limit: 3 * mib})
	ino := d.write("big", nil)
	n, err := d.WriteAt(ino, make([]byte, 4*mib), 0, noEdit)
	if _, free := d.Usage(); !errors.Is(err, unix.ENOSPC) || n < 3*mib-2*BlockSize || n > 3*mib || free >= BlockSize {
		t.Fatalf("wrote %d bytes, left %d, and got %v", n, free, err)
	}
	d.kill()
	d = open(t, d.dir, Options{Reserve: 1 << 60})
	defer d.kill()
	if _, err := d.Create(RootIno, "more", Attr{Mode: unix.S_IFREG}, ""); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("with the host at its reserve, a new file gave %v", err)
	}
	d.remove("big")
	d.expect(nil)
}

func TestDamageIsReportedAndNeverTakenForOtherNames(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	const files = 300
	for i := range files {
		d.write(numbered(i), nil)
	}
	must(t, d.Settle())
	root := d.base.Root
	d.kill()
	f, err := os.OpenFile(layerPath(d.dir, root.At.layer()), os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	rapid.Check(t, func(t *rapid.T) {
		at, b := root.end().offset()-1-rapid.Int64Range(0, 10*BlockSize).Draw(t, "at"), []byte{0}
		must(t, errors.Join(readFull(int(f.Fd()), b, at), writeFull(int(f.Fd()), []byte{^b[0]}, at)))
		defer func() { must(t, writeFull(int(f.Fd()), b, at)) }()
		opened, err := OpenFilesReadOnly(d.dir)
		must(t, err)
		defer opened.Close()
		s, err := Open(opened, Options{})
		for i := 0; err == nil && i < files; i++ {
			var e Entry
			if e, err = s.Lookup(RootIno, numbered(i)); err == nil {
				_, err = s.Stat(e.Ino)
			}
		}
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := newDisk(t, t.TempDir())
	h := head{Format: Format + 1}.encode()
	must(t, os.WriteFile(filepath.Join(dir, headName), h, 0o600))
	_, err := OpenFiles(dir)
	if err := errors.Join(err, Clone(dir, besideOf(t, dir))); problem.From(err).Hint != "upgrade sbx" {
		t.Fatalf("got %v", err)
	}
}

func TestBuildKeepsAllThatAnArchiveSays(t *testing.T) {
	var archive bytes.Buffer
	w, then := tar.NewWriter(&archive), time.Unix(1_000_000, 0)
	for _, h := range []tar.Header{
		{Name: "./bin/", Typeflag: tar.TypeDir, Mode: 0o1777, ModTime: then},
		{Name: "bin/su", Size: 3},
		{Name: "bin/su", Size: 3, Mode: 0o4755, Uid: 70000, Gid: 5, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": "x"}},
		{Name: "../../implied/hard", Typeflag: tar.TypeLink, Linkname: "./bin/su"},
		{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "/etc"},
		{Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3},
	} {
		must(t, w.WriteHeader(&h))
		_, err := w.Write([]byte("abc")[:h.Size])
		must(t, err)
	}
	must(t, w.Close())
	dir := filepath.Join(t.TempDir(), "disk")
	must(t, Build(t.Context(), dir, &archive))
	d := open(t, dir, Options{})
	defer d.kill()
	find := func(names ...string) (e Entry, a Attr) {
		var err error
		e.Ino = RootIno
		for _, name := range names {
			e, err = d.Lookup(e.Ino, name)
			must(t, err)
		}
		a, err = d.Stat(e.Ino)
		must(t, err)
		return e, a
	}
	hard, su := find("implied", "hard")
	xattrs, err := d.Xattrs(hard.Ino)
	must(t, err)
	if su.Mode != unix.S_IFREG|0o4755 || su.UID != 70000 || su.GID != 5 || su.Links != 2 || string(d.contents(hard.Ino)) != "abc" || xattrs["security.capability"] != "x" {
		t.Errorf("the linked file is %+v with %v", su, xattrs)
	}
	if _, bin := find("bin"); bin.Mode != unix.S_IFDIR|0o1777 || bin.Mtime != then.UnixNano() {
		t.Errorf("the directory is %+v", bin)
	}
	if _, null := find("null"); null.Type() != unix.S_IFCHR || null.Major != 1 || null.Minor != 3 {
		t.Errorf("the device is %+v", null)
	}
	soft, _ := find("soft")
	if target, err := d.Readlink(soft.Ino); target != "/etc" || !Built(dir) {
		t.Errorf("the link leads to %q (%v)", target, err)
	}
	if must(t, os.Remove(layerPath(dir, 1))); Built(dir) {
		t.Error("a disk without its layer passes for whole")
	}
}
