package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

func stateBytes(h *rig.Host) int64 { return rig.JSON[api.Usage](h, "df").StateBytes }

// writtenBy counts what a workspace's processes have written to any file, socket or device.
func writtenBy(h *rig.Host, name string) (bytes int64) {
	for _, p := range h.ProcessesOf(name) {
		_, after, _ := strings.Cut(readText(h.T, "/proc", strconv.Itoa(p.PID), "io"), "wchar: ")
		n, err := strconv.ParseInt(strings.Fields(after)[0], 10, 64)
		rig.Must(h.T, err)
		bytes += n
	}
	return bytes
}

// fill repeats random data, since an emulated guest is slow to draw more. It goes past the guest's cache.
func fill(path string, megabytes int) string {
	return "head -c 8M /dev/urandom >/dev/shm/seed; for i in $(seq 0 " + strconv.Itoa(megabytes/8-1) + "); do " +
		"dd if=/dev/shm/seed of=" + path + " bs=8M seek=$i oflag=direct conv=notrunc status=none; done; sync"
}

func TestRealFirecrackerForkCostsWhatChanged(t *testing.T) {
	h := onFirecracker(t, "")
	h.Sbx("volume", "create", "data", "--size", "1G")
	h.Sbx(small("create", "a", "--volume", "data:/data")...)
	if durable.HasReflinks(h.Home) {
		t.Skip("NOT TESTED: the temporary directory has reflinks, so nothing is layered in it")
	}
	empty := stateBytes(h)
	startCounter(h, "a")
	h.Sh("a", fill("big", 2048)+"; "+fill("/data/big", 128)+"; for i in $(seq 20); do cp /dev/shm/seed /dev/shm/$i; done")
	h.Sbx("snapshot", "a", "s")

	const change = "head -c 5M /dev/urandom >new; dd if=new of=/data/big bs=1M conv=notrunc status=none; sync"
	const sums = "cksum new /dev/shm/20; head -c 6M /data/big | cksum; tail -c 1M big | cksum"
	var want string
	for _, step := range [][]string{{"fork", "a", "b"}, {"fork", "b", "c"}, {"pause", "c"}} {
		h.Sh(step[1], change)
		want = h.Sh(step[1], sums)
		stored, written := stateBytes(h), writtenBy(h, step[1])
		h.Sbx(step...)
		if stored = stateBytes(h) - stored; step[0] == "fork" {
			written = writtenBy(h, step[1]) - written
			// That is all that they wrote during the fork, frozen or not, and counts what crosses FUSE twice.
			t.Logf("%v: the parent's processes wrote %d MB", step, written/1e6)
			if h.Expect(step[2], sums, want); written > 64e6 {
				t.Error("that is too much")
			}
		}
		if t.Logf("%v added %d MB", step, stored/1e6); stored > 64e6 {
			t.Error("that is too much")
		}
	}
	h.Expect("c", sums, want)
	expectCount(h, "c", 1)
	h.Sbx("doctor", "--state")

	h.Sbx("rm", "--force", "b", "c")
	h.Sbx("snapshot", "rm", "s")
	h.Sh("a", "rm big /data/big")
	h.Sbx("stop", "a")
	left := stateBytes(h) - empty
	if t.Logf("after the guest has deleted its files and stopped, %d MB more are in use than at first", left/1e6); left > 100e6 {
		t.Error("that is too much")
	}
	h.Expect("a", "cksum new >/dev/null && ls . /data", ".:\nnew\n\n/data:")
}

func testDir(t *testing.T, variable, what string) string {
	if os.Getenv(variable) == "" {
		t.Skipf("NOT TESTED: %s does not name %s", variable, what)
	}
	dir, err := os.MkdirTemp(os.Getenv(variable), "")
	rig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestRealFirecrackerWaitsOnAFullHostDisk(t *testing.T) {
	dir := testDir(t, "SBX_TEST_SMALL_DIR", "a file system of about 2 GiB that may be filled")
	h := onFirecracker(t, filepath.Join(dir, "state"))
	h.Sbx(small("create", "a")...)
	free, err := host.FreeDisk(dir)
	rig.Must(t, err)
	filler, err := os.Create(filepath.Join(dir, "filler"))
	rig.Must(t, err)
	rig.Must(t, errors.Join(syscall.Fallocate(int(filler.Fd()), 0, 0, free-24<<20), filler.Close()))

	wait := h.Start(h.Command("exec", "a", "--", "sh", "-ec", fill("big", 32)+"; tail -c 8M big | cmp - /dev/shm/seed"))
	h.Eventually("the guest waits", func() bool { return strings.Contains(h.Sbx("logs", "a"), "the guest waits until there is room") })
	h.Refused(1, "space", "pause", "a")
	rig.Must(t, os.Remove(filler.Name()))
	if r := wait(); r.Code != 0 {
		t.Fatal(r)
	}
	h.Expect("a", "sudo dmesg | grep -c 'I/O error' || true", "0")
}

func TestRealFirecrackerOnReflinks(t *testing.T) {
	dir := testDir(t, "SBX_TEST_REFLINK_DIR", "a directory on XFS or Btrfs")
	h := onFirecracker(t, filepath.Join(dir, "state"))
	// No other test has this size, so its base is not one that was layered on another file system.
	h.Sbx("create", "a", "--cpus", "1", "--memory", "448M")
	startCounter(h, "a")
	sum := h.Sh("a", fill("big", 128)+"; tail -c 1M big | cksum")
	h.Sbx("snapshot", "a", "s")
	before, err := host.FreeDisk(dir)
	rig.Must(t, err)
	h.Sbx("fork", "a", "b")
	h.Sbx("pause", "b")
	after, err := host.FreeDisk(dir)
	rig.Must(t, err)
	if t.Logf("a fork and a pause added %d MB", (before-after)/1e6); before-after > 64e6 {
		t.Error("that is too much")
	}
	h.Sh("a", "rm big")
	h.Expect("b", "tail -c 1M big | cksum", sum)
	expectCount(h, "b", 1)
	_, err = os.Stat(filepath.Join(h.Home, "workspaces/b/machine/disk/disk.ext4"))
	rig.Must(t, err)
}
