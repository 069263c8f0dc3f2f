// Package conformance holds every driver to the contract of [driver.Driver], on real guests.
package conformance

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/payload"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/kernelprobe"
	"sbx/pkg/guest"
)

// Config describes the driver under test.
type Config struct {
	New func(layout.Home, layout.Cache) driver.Driver
	// Shape, if it is zero, is 2 CPUs if the host has them, 512 MiB of memory and a 2 GiB disk.
	Shape driver.Shape
	// Remove, if set, replaces [os.RemoveAll] for a directory that holds disks.
	Remove func(d driver.Driver, home layout.Home, path string) error
	// Lineage, if set, replaces the 40 snapshots of the long lineage, for slow hosts.
	Lineage int
}

// Main is the TestMain of a driver's tests. The test binary is also the guest's agent.
func Main(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == payload.Role {
		os.Exit(guest.Main(os.Args[2:]))
	}
	if len(os.Args) > 1 && os.Args[1] == kernelprobe.Role {
		kernelprobe.Main(os.Args[2:])
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// Run runs the suite. Every case starts from a clone of one paused guest.
func Run(t *testing.T, config Config) {
	b := NewBench(t, config)
	first := b.Start(t, b.NewMachine(t))
	first.Expect("id -un; sudo id -u; nproc", fmt.Sprintf("dev\n0\n%d", b.Shape.CPUs))
	// The counter shows that a process is alive, and has the state that it had.
	first.Sh(`mkfifo /tmp/ask /tmp/tell
		(n=0; while read -r _ </tmp/ask; do n=$((n+1)); echo $n >/tmp/tell; done) >/dev/null 2>&1 &
		mkdir -p old/dir; echo old >old/dir/file; echo linked >old/a; ln old/a old/b`)
	first.Sync()
	first.Pause()

	for _, c := range []struct {
		name string
		run  func(*testing.T, *Bench, layout.Machine)
	}{
		{"pause keeps processes and unsynced files", pauses},
		{"a snapshot leaves the guest and its sessions running", snapshotsLive},
		{"no system call notices a capture", invisibleCaptures},
		{"no two clones draw the same randomness, even at first", ownRandomness},
		{"three generations are independent", generations},
		{"a clone's disk is an ordinary one", ordinaryDisk},
		{"synced files outlive a kill, and a snapshot's disk stands alone", durability},
		{"a disk is saved alone, and says whether it has changed", diskAlone},
		{"a failed or abandoned capture leaves the guest running", failedCaptures},
		{"a start that never ran changes nothing", abandonedStart},
		{"damaged memory is refused", damagedMemory},
		{"every file of saved memory has a checksum", checksums},
		{"the runtime cannot write to a snapshot's files", sealedFiles},
		{"every page is right through writes, forks and kills", everyPage},
		{"a long lineage", longLineage},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, b, b.Clone(t, first.Dir)) })
	}
}

const count = "echo >/tmp/ask; cat /tmp/tell"

func pauses(t *testing.T, b *Bench, dir layout.Machine) {
	files := ""
	for round := 1; round <= 3; round++ {
		g := b.Start(t, dir)
		g.Expect(count, strconv.Itoa(round))
		files += strconv.Itoa(round)
		g.Expect(fmt.Sprintf("printf %d >round-%[1]d; cat round-*", round), files)
		g.Pause()
	}
}

func snapshotsLive(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	session := g.Spawn("cat")
	defer session.Close()
	echoes := bufio.NewReader(session.Stdout)
	// More than fits in any driver's small increments, in memory alone.
	sum := g.Sh("head -c 24M /dev/urandom >/dev/shm/big; cksum </dev/shm/big")
	var last layout.Machine
	for round := 1; round <= 3; round++ {
		g.Expect(count, strconv.Itoa(round))
		last = g.Capture()
		fmt.Fprintln(session.Stdin, round)
		if line, err := echoes.ReadString('\n'); line != fmt.Sprintln(round) {
			t.Fatalf("after snapshot %d the session gave %q, %v", round, line, err)
		}
	}
	g.Sh(count + "; echo after >after; echo x >/dev/shm/big")
	child := b.Start(t, b.Clone(t, last))
	child.Expect(count+"; test ! -e after; cksum </dev/shm/big", "4\n"+sum)
}

// await waits for a file of the probe that runs in the directory calls, and prints it.
func await(file string) string {
	return fmt.Sprintf("until test -e calls/%s; do kill -0 $(cat pid) || test -e calls/%[1]s || { cat log; exit 1; }; sleep 0.05; done; cat calls/%[1]s", file)
}

func invisibleCaptures(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	g.Sh("mkdir calls; " + kernelprobe.InGuest("blocked", "calls") + " >log 2>&1 & echo $! >pid; " + await(kernelprobe.FileReady))
	// A timeout that began again at each capture would never run out.
	snapshot, giveUp := g.Capture(), time.Now().Add(timeouts.Scale(time.Minute))
	for g.Sh("find calls -name "+kernelprobe.FileExpired) == "" {
		if time.Now().After(giveUp) {
			t.Fatal("calls outlast their timeouts")
		}
		b.Remove(t, g.Capture())
	}
	must(t, g.Machine.(driver.DiskSnapshotter).SnapshotDisk(step(t), b.NewDir(t).Disk()))
	g.Pause()
	for _, copied := range []layout.Machine{dir, b.Clone(t, snapshot)} {
		g := b.Start(t, copied)
		g.Expect("touch calls/"+kernelprobe.FileRelease+"; "+await(kernelprobe.FileResult), kernelprobe.Finished)
		g.Kill()
	}
}

func ownRandomness(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	g.Sh("mkdir calls; " + kernelprobe.InGuest("draw", "calls") + " >log 2>&1 & echo $! >pid; " + await(kernelprobe.FileReady))
	g.Pause()
	clocks, before, after, repeated := map[string]string{}, 0, 0, 0
	for _, copied := range []layout.Machine{b.Clone(t, dir), b.Clone(t, dir)} {
		g := b.Start(t, copied)
		before, after = 0, 0
		for line := range strings.Lines(g.Sh("touch calls/" + kernelprobe.FileRelease + "; " + await(kernelprobe.FileResult))) {
			drawn, clock, _ := strings.Cut(strings.TrimSpace(line), " ")
			switch clocks[drawn] {
			case clock:
				before++
			case "":
				after++
			default:
				repeated++
			}
			clocks[drawn] = clock
		}
		g.Kill()
	}
	if repeated > 0 || before == 0 || after == 0 {
		t.Errorf("of the sampled draws, %d came before the capture; after it, %d differ and %d are the same in both clones", before, after, repeated)
	}
}

func generations(t *testing.T, b *Bench, dir layout.Machine) {
	g, history := b.Start(t, dir), ""
	for generation := 1; generation <= 3; generation++ {
		history += strconv.Itoa(generation)
		g.Expect(fmt.Sprintf("printf %d >>history; %s", generation, count), strconv.Itoa(generation))
		snapshot := g.Capture()
		child, sibling := b.Start(t, b.Clone(t, snapshot)), b.Start(t, b.Clone(t, snapshot))
		for _, other := range []*Guest{g, sibling} {
			other.Expect("printf x >>history; rm -r old; sync; cat history; echo; "+count, history+"x\n"+strconv.Itoa(generation+1))
			other.Kill()
			b.Remove(t, other.Dir)
		}
		b.Remove(t, snapshot)
		child.Expect("cat history old/dir/file", history+"old")
		g = child
	}
}

func ordinaryDisk(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	// mv would hide EXDEV by copying.
	g.Expect(`perl -e 'rename "old/dir", "moved" or die $!'; cat moved/file; test ! -e old/dir`, "old")
	g.Expect(`sudo perl -e 'rename "/usr/share/git-core", "/usr/share/moved" or die $!'; ls -d /usr/share/moved/templates`, "/usr/share/moved/templates")
	g.Expect("echo more >>old/a; cat old/b; stat -c %h old/b; test old/a -ef old/b", "linked\nmore\n2")
	g.Expect("sudo chown 1234:5678 old/a; sudo chmod 4750 old/a; stat -c '%u %g %a' old/b", "1234 5678 4750")
	g.Sync()
	g.Kill()
	b.Start(t, dir).Expect("sudo cat moved/file old/b; test old/a -ef old/b; test ! -e /usr/share/git-core; stat -c '%u %a' old/b", "old\nlinked\nmore\n1234 4750")
}

func durability(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	g.Sh("echo before >before")
	g.Sync()
	snapshot := g.Capture()
	g.Sh("echo after >after; sync after .")
	if held, err := lock.Held(g.workspace().Lock()); !held {
		t.Errorf("the runtime does not hold the workspace's lock (%v)", err)
	}
	g.Kill()
	<-g.Done()
	if held, err := lock.Held(g.workspace().Lock()); held || err != nil {
		t.Errorf("the lock is still held after Kill (%v)", err)
	}
	b.Start(t, b.CloneDisk(t, dir)).Expect("cat before after", "before\nafter")
	b.Start(t, b.CloneDisk(t, snapshot)).Expect("cat before; test ! -e after", "before")
}

func diskAlone(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	m := g.Machine.(driver.DiskSnapshotter)
	changes := func() uint64 {
		g.Sync()
		n, err := m.DiskChanges(step(t))
		must(t, err)
		return n
	}
	// Each line goes into a file through a mapping that lasts across the snapshots.
	g.Sh("printf 0 >mapped")
	poker := g.Spawn(kernelprobe.InGuest("poke", "mapped"))
	defer poker.Close()
	var saved []layout.Machine
	for round, before := 1, changes(); round <= 2; round++ {
		fmt.Fprint(poker.Stdin, round)
		_, err := poker.Stdout.Read(make([]byte, 1))
		must(t, err)
		now := changes()
		saved = append(saved, b.NewDir(t))
		must(t, m.SnapshotDisk(step(t), saved[round-1].Disk()))
		g.Expect("cat mapped", strconv.Itoa(round))
		if after := changes(); now == before || after != now {
			t.Errorf("the count of changes was %d, %d after a write, and %d after a snapshot and a read", before, now, after)
		}
		before = now
	}
	g.Expect(count, "1")
	// Memory that is saved later must not rest on anything that those left out.
	b.Start(t, b.Clone(t, g.Capture())).Expect(count+"; cat mapped", "2\n2")
	b.Start(t, b.CloneDisk(t, saved[0])).Expect("cat mapped", "1")
}

func failedCaptures(t *testing.T, b *Bench, dir layout.Machine) {
	g := b.Start(t, dir)
	nowhere := filepath.Join(string(b.NewDir(t)), "missing", "dir")
	for i, capture := range []func() error{
		func() error { return g.Snapshot(step(t), nowhere, b.NewDir(t).Memory()) },
		func() error { return g.Snapshot(step(t), b.NewDir(t).Disk(), nowhere) },
		func() error { return g.Suspend(step(t), nowhere) },
	} {
		g.Sh(fmt.Sprintf("printf %d >>history; printf %[1]d >>/dev/shm/history", i))
		if capture() == nil {
			t.Fatalf("capture %d into a missing directory succeeded", i)
		}
		g.Expect(count, strconv.Itoa(i+1))
	}
	abandoned := b.NewDir(t)
	must(t, g.Suspend(step(t), abandoned.Memory()))
	b.Remove(t, abandoned)
	must(t, g.Run(step(t)))
	g.Sh("printf 3 >>history")
	// What changed before the failures must still be in the next capture.
	b.Start(t, b.Clone(t, g.Capture())).Expect("cat history /dev/shm/history; "+count, "01230124")
}

func abandonedStart(t *testing.T, b *Bench, dir layout.Machine) {
	g, err := b.Load(t, dir)
	must(t, err)
	g.Kill()
	b.Start(t, dir).Expect(count+"; cat old/dir/file", "1\nold")
}

func longLineage(t *testing.T, b *Bench, dir layout.Machine) {
	n := b.config.Lineage
	if n == 0 {
		n = 40
	}
	g := b.Start(t, dir)
	var early, last layout.Machine
	for i := 1; i <= n; i++ {
		g.Sh(fmt.Sprintf("echo %d >>history; echo %[1]d >file-%[1]d; sync", i))
		if last != early {
			b.Remove(t, last)
		}
		if last = g.Capture(); i == 2 {
			early = last
		}
	}
	g.Kill()
	b.Remove(t, dir)
	check := fmt.Sprintf("seq %d >want; cmp want history; cat file-* | sort -n | cmp want -; echo same", n)
	// Booted, so that it reads the disk and not what the memory has cached.
	b.Start(t, b.CloneDisk(t, last)).Expect(check, "same")
	b.Start(t, b.Clone(t, last)).Expect(count+"; "+check, "1\nsame")
	b.Start(t, b.Clone(t, early)).Expect("cat history", "1\n2")
}
