package firecracker

import (
	"crypto/rand"
	"errors"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/drive"
)

func noise(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// The host gains and loses FUSE on the way, so each form of disk and memory meets each way of starting.
func TestEveryByteIsRightThroughWritesForksPausesAndKills(t *testing.T) {
	h := newMimicHost(t, driver.Shape{CPUs: 1, MemoryBytes: 32 * mib, DiskBytes: 8 * mib})
	random := mathrand.New(mathrand.NewPCG(1, 2))
	g := h.start(h.newMachine())
	var kept []state
	for range 60 {
		for range random.IntN(4) {
			what, size := "memory", len(g.memory)
			if random.IntN(2) == 0 {
				what, size = "drive", len(g.drive)
			}
			data := noise(1 + random.IntN(size>>(2+random.IntN(10))))
			if random.IntN(5) == 0 {
				clear(data)
			}
			g.write(what, random.IntN(size-len(data)), data)
		}
		h.noFUSE = random.IntN(8) == 0
		switch random.IntN(10) {
		case 0, 1:
			g = h.start(g.pause())
		case 2, 3:
			s := g.snapshot()
			g.Kill()
			g = h.start(h.clone(s))
		case 4:
			g.Kill()
			clear(g.memory)
			g = h.start(g.state)
		case 5:
			g.ram.lostTrack = true
		default:
			if s := g.snapshot(); random.IntN(4) == 0 {
				kept = append(kept, s)
			} else {
				must(t, os.RemoveAll(string(s.dir)))
			}
		}
		g.check()
	}
	for _, s := range kept {
		old := h.start(s)
		old.check()
		old.Kill()
	}
}

// stored is the room that all under dir takes, with each file counted once.
func stored(t *testing.T, dir string) (bytes int64) {
	seen := map[uint64]bool{}
	must(t, filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if info, infoErr := e.Info(); err == nil && infoErr == nil {
			if st := info.Sys().(*syscall.Stat_t); !seen[st.Ino] {
				seen[st.Ino], bytes = true, bytes+st.Blocks*512
			}
		}
		return err
	}))
	return bytes
}

func livedInMimic(t *testing.T) (*mimicHost, *mimicGuest) {
	h := newMimicHost(t, driver.Shape{CPUs: 1, MemoryBytes: 32 * mib, DiskBytes: 32 * mib})
	if durable.HasReflinks(h.dir) {
		t.Skip("NOT TESTED: the temporary directory has reflinks, so nothing is layered in it")
	}
	g := h.start(h.newMachine())
	g.write("memory", 0, noise(24*mib))
	g.write("drive", 0, noise(24*mib))
	g.snapshot()
	return h, g
}

func TestAForkAndAPauseAddWhatChanged(t *testing.T) {
	h, g := livedInMimic(t)
	for generation := range 3 {
		g.write("memory", generation*mib, noise(mib))
		g.write("drive", generation*mib, noise(mib))
		before := stored(t, h.dir)
		s := g.snapshot()
		sibling, child := h.start(h.clone(s)), h.start(h.start(h.clone(s)).pause())
		if added := stored(t, h.dir) - before; added > 3*mib {
			t.Errorf("two forks and a pause of generation %d added %d kB", generation, added>>10)
		}
		first, err := os.Stat(sibling.ram.link)
		second, secondErr := os.Stat(child.ram.link)
		if must(t, errors.Join(err, secondErr)); !os.SameFile(first, second) {
			t.Error("siblings map different images, and so share no memory")
		}
		child.check()
		g = child
	}
}

func TestADamagedLayerOfMemoryIsNotBuiltOn(t *testing.T) {
	h, g := livedInMimic(t)
	g.write("memory", 0, noise(mib))
	layers, _ := filepath.Glob(filepath.Join(g.snapshot().dir.Memory(), "*.pages"))
	must(t, os.WriteFile(layers[0], noise(mib), 0))
	h.start(g.snapshot()).check()
}

func TestAFailedCaptureLosesNoChange(t *testing.T) {
	h, g := livedInMimic(t)
	g.write("memory", 0, noise(mib))
	g.write("drive", 0, noise(mib))
	// The pages are saved and the layer is sealed before this is found.
	dir := h.newDir()
	c, err := g.beginCapture(t.Context(), dir.Memory())
	must(t, err)
	err = g.captureDrives(t.Context(), dir.Disk(), func() error {
		return errors.Join(c.save(t.Context()), os.RemoveAll(string(dir)))
	})
	if err == nil || c.finish(t.Context()) == nil {
		t.Fatal("a capture into a directory that is gone succeeded")
	}
	h.start(g.snapshot()).check()
}

func TestLayersThatOutgrowTheImageAreFoldedIntoANewOne(t *testing.T) {
	h, g := livedInMimic(t)
	var last state
	for _, offset := range []int{0, 20 * mib} {
		g.write("memory", offset, noise(10*mib))
		last = g.snapshot()
	}
	if layers, _ := filepath.Glob(filepath.Join(last.dir.Memory(), "*.pages")); len(layers) > 0 {
		t.Errorf("it still has %q", layers)
	}
	h.start(h.clone(last)).check()
	g.write("memory", 5*mib, noise(mib))
	h.start(g.snapshot()).check()
}

// A fullDrive is on a host that never has room again.
type fullDrive struct{ drive.Drive }

func (fullDrive) Write([]byte, int64) error { return syscall.ENOSPC }

func TestAGuestThatWaitsForRoomRefusesACaptureAndCanBeKilled(t *testing.T) {
	h := newMimicHost(t, driver.Shape{CPUs: 1, MemoryBytes: mib, DiskBytes: mib})
	g := h.start(h.newMachine())
	g.served.Add(diskFile, g.waiter.Wrap(fullDrive{g.drives[0]}))
	answered := make(chan error, 1)
	go func() {
		_, err := g.ask("drive", 0, noise(1))
		answered <- err
	}()
	for !g.waiter.Waiting() {
		select {
		case err := <-answered:
			t.Fatalf("the write did not wait, and gave %v", err)
		case <-time.After(time.Millisecond):
		}
	}
	if err := g.Suspend(t.Context(), g.dir.Memory()); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Suspend gave %v", err)
	}
	must(t, syscall.Kill(g.PID(), syscall.SIGKILL))
	<-g.Done()
}
