package store

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRemovingAFragmentedFileKeepsTheJournalInItsSegment(t *testing.T) {
	d := open(t, newDisk(t, memoryScratch(t)), Options{})
	const pieces, batch = 250_000, 2000
	ino := d.write("pieces", nil)
	for first := int64(0); first < pieces; first += batch {
		must(t, d.update(func() error {
			room, err := d.space.take(batch)
			for i := int64(0); err == nil && i < batch; i++ {
				d.remap(placed{ino, 2 * (first + i), span{room.At.plus(i), 1}})
			}
			return err
		}))
	}
	must(t, d.Settle())
	want := map[string][]byte{"next to the journal": noise(1, mib)}
	d.write("next to the journal", want["next to the journal"])
	must(t, d.Unlink(RootIno, "pieces", 0))

	// The journal has a descriptor of its own, so only checkpoints fail.
	readOnly, err := os.Open(layerPath(d.dir, d.space.top))
	must(t, err)
	defer readOnly.Close()
	d.syncMu.Lock()
	writable := d.space.fds[d.space.top]
	d.space.fds[d.space.top] = int(readOnly.Fd())
	err = d.Release(ino)
	d.space.fds[d.space.top] = writable
	d.syncMu.Unlock()
	if err == nil {
		t.Error("the removal went on with no room for its records")
	}
	d.expect(want)
	must(t, d.Release(ino))
	d.kill()
	d = open(t, d.dir, Options{})
	defer d.kill()
	d.expect(want)
}

func TestAFullSegmentStillTakesAJump(t *testing.T) {
	f, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer f.Close()
	var j journal
	j.start(int(f.Fd()), span{addrOf(1, 0), 1}, 0)
	j.backlog = make([]byte, BlockSize-jumpRoom+1)
	if err := j.flush(); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	j.backlog = j.backlog[1:]
	must(t, errors.Join(j.flush(), j.jump(span{addrOf(1, 1), 1}, 0, 0)))
}

func TestOnlyAFailedWriteIsTriedAgain(t *testing.T) {
	d := open(t, newDisk(t, t.TempDir()), Options{})
	defer d.kill()
	d.write("file", nil)
	if err := flushAll(map[uint32]int{1: -1}); !errors.As(err, new(lostWrites)) {
		t.Fatalf("a failed flush gave %v", err)
	}
	_ = d.endFlush(&flush{}, unix.ENOSPC)
	must(t, d.Sync())
	_ = d.endFlush(&flush{}, lostWrites{unix.ENOSPC})
	if d.Sync() == nil {
		t.Fatal("a sync succeeded with pages that may be lost")
	}
}
