package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
)

// startCounter leaves a process in a workspace that counts how often it is
// asked. A right count proves that it is alive and has kept its memory.
func startCounter(h *rig.Host, name string) (pid string) {
	h.T.Helper()
	return h.Sh(name, `rm -f /tmp/ask /tmp/tell; mkfifo /tmp/ask /tmp/tell
		(n=0; while read -r _ </tmp/ask; do n=$((n+1)); echo $n >/tmp/tell; done) >/dev/null 2>&1 & echo $!`)
}

func expectCount(h *rig.Host, name string, want int) {
	h.T.Helper()
	h.Expect(name, `timeout 60 sh -c 'echo >/tmp/ask; cat /tmp/tell'`, strconv.Itoa(want))
}

// expectClock allows for however long the command itself takes.
func expectClock(h *rig.Host, name string) {
	h.T.Helper()
	before := time.Now().Unix()
	guest, err := strconv.ParseInt(h.Sbx("exec", name, "--", "date", "+%s"), 10, 64)
	rig.Must(h.T, err)
	if after := time.Now().Unix(); guest < before-2 || guest > after+2 {
		h.T.Fatalf("%s says %d, between %d and %d on the host", name, guest, before, after)
	}
}

// expectNoLeftovers checks that nothing half made or half deleted is in the state directory.
func expectNoLeftovers(h *rig.Host) {
	h.T.Helper()
	for _, dir := range []string{"scratch", "pending"} {
		entries, err := os.ReadDir(filepath.Join(h.Home, dir))
		rig.Must(h.T, err)
		if len(entries) > 0 {
			h.T.Fatalf("%s still holds %v", dir, entries)
		}
	}
}

// ownFileSystem mounts a new one from an image, and gives a function that mounts it again.
func ownFileSystem(t testing.TB, kind, size string) (dir string, mount func()) {
	needRoot(t, "mount a file system")
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	run := func(args ...string) {
		if out, err := exec.Command(rig.Need(t, args[0]), args[1:]...).CombinedOutput(); err != nil {
			t.Skipf("NOT TESTED: this host cannot mount an image: %s: %v %s", args[0], err, out)
		}
	}
	run("truncate", "-s", size, image)
	run(append(map[string][]string{"ext4": {"mke2fs", "-q", "-t", "ext4", "-m", "0"}, "xfs": {"mkfs.xfs", "-q", "-m", "reflink=1"}}[kind], image)...)
	mount = func() { run("mount", "-o", "loop", image, dir) }
	mount()
	t.Cleanup(func() { rig.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir, mount
}

// expectOnlyWorkspaces waits until every process is the daemon or a workspace's.
func expectOnlyWorkspaces(h *rig.Host) {
	h.T.Helper()
	h.Eventually("no other process is left", func() bool {
		accounted := 1
		for name := range strings.FieldsSeq(h.Sbx("ls", "-q")) {
			accounted += len(h.ProcessesOf(name))
		}
		return len(h.Processes()) == accounted
	})
}

func needRoot(t testing.TB, why string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("NOT TESTED: only root can " + why)
	}
}
