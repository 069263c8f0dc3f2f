package store

import (
	"os"
	"sync"
	"testing"
)

func TestRemovedForksLeaveNothingInARunningDisk(t *testing.T) {
	d := open(t, newDisk(t, memoryScratch(t)), Options{})
	defer d.kill()
	const size = minSlack/2 + mib
	want := map[string][]byte{"small": noise(9, 5000), "big": nil}
	d.write("small", want["small"])
	ino := d.write("big", nil)
	var kept string
	for i := range uint64(5) {
		want["big"] = noise(i, size)
		_, err := d.WriteAt(ino, want["big"], 0, noEdit)
		if must(t, err); i == 0 {
			kept = d.snapshot()
		} else {
			must(t, os.RemoveAll(d.snapshot()))
		}
	}
	d.reclaim()
	if taken := hostBytes(t, d.dir, kept); taken > 2*size+mib {
		t.Errorf("two versions of %d bytes take %d", size, taken)
	}
	d.expect(want)
	s := open(t, kept, Options{})
	defer s.kill()
	s.expect(map[string][]byte{"small": want["small"], "big": noise(0, size)})
}

func TestASweepSparesWhatTheHostsDeathWouldBringBack(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	want := map[string][]byte{"synced": noise(1, mib)}
	d.write("synced", want["synced"])
	must(t, os.RemoveAll(d.snapshot()))
	d.remove("synced")
	d.sweep()
	d.kill()
	d = open(t, d.dir, Options{Boot: [16]byte{1}})
	defer d.kill()
	d.expect(want)
}

func TestABusyDiskIsSweptAndCheckedFromOutside(t *testing.T) {
	d := open(t, newDisk(t, memoryScratch(t)), Options{})
	defer d.kill()
	const files = 600
	want := map[string][]byte{}
	for i := range files {
		want[numbered(i)] = noise(uint64(i), 64<<10)
		d.write(numbered(i), want[numbered(i)])
	}
	must(t, os.RemoveAll(d.snapshot()))
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for r := (Reclaimer{Dir: d.dir}); ; {
			_ = r.Reclaim(t.Context()) // It gives up if the disk moves on.
			if err := Check(t.Context(), d.dir); err != nil {
				t.Error(err)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for i := range 3 * files {
		name := numbered(i % files)
		d.remove(name)
		want[name] = noise(uint64(files+i), 64<<10)
		switch d.write(name, want[name]); i % 40 {
		case 0:
			must(t, d.Settle())
		case 20:
			must(t, d.Sync())
		}
	}
	close(done)
	wg.Wait()
	d.expect(want)
}
