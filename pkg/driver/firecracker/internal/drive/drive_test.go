package drive

import (
	"bytes"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"sbx/internal/base/progress"
	"sbx/internal/sys/host"
	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/internal/microvm"
	"sbx/pkg/driver/internal/store"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func contents(t *testing.T, i Image) []byte {
	d, err := i.Open()
	must(t, err)
	defer d.Close()
	b := make([]byte, d.Size())
	must(t, d.Read(b, 0))
	return b
}

func layeredImage(t *testing.T, data []byte) Image {
	i := Image{t.TempDir(), "image"}
	must(t, errors.Join(os.WriteFile(i.RawPath(), data, 0o600), i.MakeLayered(t.Context())))
	return i
}

func TestAnImageKeepsItsContentsInEitherForm(t *testing.T) {
	want := noise(3*mib + 512)
	i := layeredImage(t, want)
	must(t, errors.Join(i.Grow(8*mib), i.Grow(mib)))
	want = append(want, make([]byte, 8*mib-len(want))...)
	clone := Image{t.TempDir(), i.Raw}
	must(t, errors.Join(i.Clone(clone.Dir), i.MakeRaw(t.Context())))
	if !clone.IsLayered() || !i.IsRaw() || exists(i.store()) || !bytes.Equal(contents(t, clone), want) || !bytes.Equal(contents(t, i), want) {
		t.Fatal("the forms or the contents are wrong")
	}
	if taken := host.Allocated(i.RawPath()); taken > 4*mib {
		t.Errorf("the raw image has lost its holes: it takes %d bytes", taken)
	}
	// As a crash in either conversion leaves it.
	want = noise(mib)
	must(t, errors.Join(os.WriteFile(clone.RawPath(), want, 0o600), clone.MakeLayered(t.Context())))
	if !bytes.Equal(contents(t, clone), want) {
		t.Error("a leftover store was taken for the image")
	}
}

func TestDamageIsRefusedAndSalvaged(t *testing.T) {
	want := noise(mib)
	i := layeredImage(t, want)
	path := filepath.Join(i.store(), "2.layer")
	layer, err := os.ReadFile(path)
	must(t, err)
	const hit = 5 * store.BlockSize
	layer[bytes.Index(layer, want[hit:hit+64])]++
	must(t, os.WriteFile(path, layer, 0))

	if err := i.MakeRaw(t.Context()); !errors.Is(err, store.ErrDamaged) || !i.IsLayered() || !errors.Is(i.CheckLayers(t.Context()), store.ErrDamaged) {
		t.Errorf("MakeRaw gave %v", err)
	}
	var notices string
	saved := Image{t.TempDir(), "saved"}
	must(t, i.Salvage(progress.With(t.Context(), func(e progress.Event) { notices += e.Notice }), saved.RawPath()))
	if clear(want[hit:][:store.BlockSize]); !bytes.Equal(contents(t, saved), want) || !strings.HasPrefix(notices, "1 blocks") {
		t.Errorf("more was lost than the one block, or that was not told: %q", notices)
	}
}

func e2fs(t *testing.T, name string, args ...string) string {
	mke2fs, err := microvm.FindMke2fs()
	if err != nil {
		t.Skipf("NOT TESTED: %v", err)
	}
	out, err := exec.Command(filepath.Join(filepath.Dir(mke2fs), name), args...).Output()
	must(t, err)
	return string(out)
}

// usedVolume has a file system in which one file is kept, between two that were deleted.
func usedVolume(t *testing.T, kept []byte) Image {
	dir := t.TempDir()
	i, gone := Image{filepath.Join(dir, "volume"), microvm.VolumeFile}, filepath.Join(dir, "gone")
	must(t, errors.Join(os.WriteFile(gone, noise(40*mib), 0o600), os.WriteFile(filepath.Join(dir, "kept"), kept, 0o600)))
	e2fs(t, "mke2fs", "-V")
	must(t, microvm.Volumes{}.NewVolume(t.Context(), i.Dir, 300*mib))
	for _, request := range []string{"write " + gone + " a", "write " + dir + "/kept kept", "write " + gone + " b", "rm a", "rm b"} {
		e2fs(t, "debugfs", "-w", "-R", request, i.RawPath())
	}
	return i
}

func TestTrimFreesWhatWasDeletedAndNothingElse(t *testing.T) {
	kept := noise(mib + 1)
	for _, layered := range []bool{false, true} {
		i := usedVolume(t, kept)
		if layered {
			must(t, i.MakeLayered(t.Context()))
		}
		d, err := i.Open()
		must(t, err)
		// After a capture whose copy is gone, the blocks are in a sealed layer.
		copied := t.TempDir()
		c, err := d.BeginCapture(copied)
		must(t, err)
		must(t, errors.Join(c.Freeze(), c.Finish(), os.RemoveAll(copied)))
		must(t, errors.Join(Trim(t.Context(), d), d.Settle(), d.Reclaim(t.Context())))
		d.Close()
		taken := host.Allocated(i.RawPath())
		layers, _ := filepath.Glob(filepath.Join(i.store(), "*"))
		for _, path := range layers {
			taken += host.Allocated(path)
		}
		if taken > 4*mib {
			t.Errorf("layered %t: it still takes %d MiB", layered, taken/mib)
		}
		must(t, i.MakeRaw(t.Context()))
		e2fs(t, "e2fsck", "-fn", i.RawPath())
		if e2fs(t, "debugfs", "-R", "cat kept", i.RawPath()) != string(kept) {
			t.Errorf("layered %t: the file that was kept has changed", layered)
		}
	}
}

func TestTrimTrustsNoDoubtfulBitmap(t *testing.T) {
	for _, request := range []string{"feature needs_recovery", "ssv state 3", "set_bg 0 block_bitmap_csum 1"} {
		i := usedVolume(t, nil)
		e2fs(t, "debugfs", "-w", "-R", request, i.RawPath())
		before := host.Allocated(i.RawPath())
		d, err := i.Open()
		must(t, err)
		if err := Trim(t.Context(), d); err == nil || host.Allocated(i.RawPath()) != before {
			t.Errorf("after %q, Trim gave %v", request, err)
		}
		d.Close()
	}
}

// A failing file gives its errors in turn, and then the last for ever.
type failing struct {
	fusedir.File
	errs []error
}

func (f *failing) Write([]byte, int64) error { return f.Sync() }

func (f *failing) Sync() error {
	err := f.errs[0]
	f.errs = f.errs[min(1, len(f.errs)-1):]
	return err
}

func TestAWriteWaitsOnlyForRoomAndOnlyWhileTheGuestLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var console strings.Builder
		began := time.Now()
		w := &Waiter{Console: &console, Killed: func() bool { return time.Since(began) > time.Hour }}
		if err := w.Wrap(&failing{errs: []error{syscall.ENOSPC, syscall.EDQUOT, syscall.ENOSPC, nil}}).Write(nil, 0); err != nil || strings.Count(console.String(), "disk is full") != 1 {
			t.Errorf("got %v, and on the console %q", err, &console)
		}
		if err := w.Wrap(&failing{errs: []error{syscall.EIO, nil}}).Sync(); !errors.Is(err, syscall.EIO) || w.Waiting() {
			t.Errorf("an I/O error gave %v", err)
		}
		waiting := make(chan bool, 1)
		time.AfterFunc(time.Minute, func() { waiting <- w.Waiting() })
		if err := w.Wrap(&failing{errs: []error{syscall.ENOSPC}}).Sync(); !errors.Is(err, syscall.ENOSPC) || time.Since(began) < time.Hour || !<-waiting {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestAKillLosesOnlyWholeWritesThatWereNotSynced(t *testing.T) {
	const blocks = 2048
	synced := noise(blocks * store.BlockSize)
	i, random := layeredImage(t, synced), mathrand.New(mathrand.NewPCG(1, 2))
	for range 4 {
		d, err := i.Open()
		must(t, err)
		latest := bytes.Clone(synced)
		for n, block := range random.Perm(blocks)[:1500] {
			data := latest[block*store.BlockSize:][:store.BlockSize]
			rand.Read(data)
			must(t, d.Write(data, int64(block)*store.BlockSize))
			if n == 700 {
				must(t, d.Sync())
				synced = bytes.Clone(latest)
			}
		}
		d.Close()
		got := contents(t, i)
		for at := 0; at < len(got); at += store.BlockSize {
			if block := got[at:][:store.BlockSize]; !bytes.HasPrefix(synced[at:], block) && !bytes.HasPrefix(latest[at:], block) {
				t.Fatalf("the block at %d is neither as it was synced nor as it was written", at)
			}
		}
		synced = got
	}
}
