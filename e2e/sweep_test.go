package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// TestEveryStepCanFailOrBeKilled aims at each flush to the host's disk in turn, in whichever
// process makes it. An ordinary run takes every eleventh, from one that $SBX_TEST_SEED picks.
func TestEveryStepCanFailOrBeKilled(t *testing.T) {
	t.Parallel()
	stride := rig.Effort(11, 1)
	for i, c := range []struct {
		command, before string
		// after is the workspaces and snapshots once it has happened.
		after string
	}{
		{"create b", "", "a b; s"},
		{"create b --from s", "", "a b; s"},
		{"pause a", "", "a; s"},
		{"resume a", "pause a", "a; s"},
		{"snapshot a t", "", "a; s t"},
		{"snapshot restore a s", "", "a; s"},
		{"fork a b --count 2", "", "a b-1 b-2; s"},
		{"rm b", "fork a b", "a; s"},
		{"snapshot import s.sbx t", "", "a; s t"},
		{"prune", "", "a; s"},
	} {
		t.Run(c.command, func(t *testing.T) {
			h := rig.New(t)
			h.Sbx("create", "a")
			h.Sh("a", "echo old >file")
			h.Sbx("snapshot", "a", "s")
			if strings.Contains(c.command, "import") {
				h.Sbx("snapshot", "export", "s", "s.sbx")
			} else if c.command == "prune" {
				h.Sbx("daemon", "stop")
				h = h.With("SBX_CACHE=" + t.TempDir()) // other tests need theirs
			}
			sweep := func(first int) (faults int) {
				for trial := first; ; trial += stride {
					h.Sh("a", "echo new >file; sync")
					if c.before != "" {
						h.Sbx(strings.Fields(c.before)...)
					}
					if !survivesFault(h, c.command, c.after, trial/2, []string{"fail", "kill"}[trial%2]) {
						return faults
					}
					faults++
				}
			}
			first := (i + setting("SBX_TEST_SEED", 1)) % stride
			// The saved memory depends on resume's single flush, and only the first prune has anything to delete.
			if c.command == "resume a" || c.command == "prune" {
				first = 0
			}
			faults := sweep(first)
			if faults == 0 {
				faults = sweep(first % 2) // The command is over before the flush that was picked.
			}
			if faults == 0 {
				t.Fatal("no fault was injected: the command flushes nothing")
			}
			t.Logf("%d faults", faults)
		})
	}
}

// survivesFault checks the guarantees, puts all back, and reports whether the command got as far as the fault.
func survivesFault(h *rig.Host, command, after string, step int, action string) (reached bool) {
	things := func() (names string, kept []string) {
		var snapshots []string
		for name := range strings.FieldsSeq(h.Sbx("snapshot", "ls", "-q")) {
			if strings.Contains(name, "before-restore") {
				kept = append(kept, name)
			} else {
				snapshots = append(snapshots, name)
			}
		}
		return strings.ReplaceAll(h.Sbx("ls", "-q"), "\n", " ") + "; " + strings.Join(snapshots, " "), kept
	}
	before, _ := things()
	disarm := h.Arm("sync", strings.Repeat(".", step)+action)
	r := h.Try(strings.Fields(command)...)
	_, unused := os.Stat(filepath.Join(h.Dir, "faults", "sync"))
	disarm()
	h.T.Logf("%s at flush %d: exit code %d %s", action, step, r.Code, r.Stderr)

	h.Sbx("daemon", "stop")
	now, kept := things()
	if now != after && (r.Code == 0 || now != before) {
		h.T.Fatalf("it went from %q to %q", before, now)
	}
	expectNoLeftovers(h)
	expectOnlyWorkspaces(h)
	h.Sbx("doctor", "--state")
	if state := h.Info("a").State; action == "fail" && state == api.Stopped {
		h.T.Fatal("a failure has cost the workspace its processes")
	}
	if text := h.Sh("a", "cat file"); text == "old" && len(kept) == 1 {
		rig.Equal(h.T, "what the restore kept", h.Sbx("run", "--from", kept[0], "--", "cat", "file"), "new")
	} else if text != "new" || r.Code == 0 && strings.Contains(command, "restore") {
		h.T.Fatalf("a has %q, and the restore kept %q", text, kept)
	}
	// A removal that happened has kept the disk, however it ended.
	if command == "rm b" && now == after {
		h.Sbx("undelete", "b")
		h.Expect("b", "cat file", "new")
	}
	for name := range strings.FieldsSeq(h.Sbx("ls", "-q")) {
		if name != "a" {
			h.Expect(name, "hostname", name)
			h.Sbx("rm", "--force", name)
		}
	}
	if strings.HasSuffix(now, " t") {
		h.Sbx("run", "--from", "t", "--", "test", "-s", "file")
	}
	h.Sbx(append([]string{"snapshot", "rm", "--ignore-missing", "t"}, kept...)...)
	return unused != nil
}

// The file system is shut down without a flush, so the host loses all that sbx had not synced.
func TestAPowerCut(t *testing.T) {
	dir, mountAgain := ownFileSystem(t, "ext4", "4G")
	h := rig.NewAt(t, filepath.Join(dir, "state"), "SBX_POOL=1")
	h.Sbx("volume", "create", "v")
	h.Sbx("create", "running", "--volume", "v:/v")
	fillPool(h, 1)
	h.Sbx("create", "paused")
	startCounter(h, "paused")
	h.Sh("paused", "echo unsynced >file")
	h.Sbx("snapshot", "paused", "s")
	h.Sbx("fork", "paused", "fork")
	h.Sbx("pause", "paused")
	h.Sh("running", "echo synced | tee file >/v/file; sync file . /v/file /v")
	disarm := h.Arm("launched", "wait")
	unfinished := h.Start(h.Command("create", "unfinished"))
	h.AwaitStep("launched")

	top, err := os.Open(dir)
	rig.Must(t, err)
	const shutDown, noFlush = 0x8004587d, 2
	rig.Must(t, errors.Join(unix.IoctlSetPointerInt(int(top.Fd()), shutDown, noFlush), top.Close()))
	for _, p := range h.Processes() {
		p.Signal(syscall.SIGKILL)
	}
	unfinished()
	disarm()
	h.Eventually("the file system is let go", func() bool { return syscall.Unmount(dir, 0) == nil })
	mountAgain()

	rig.Equal(t, "states", h.States(), "fork=stopped paused=paused running=stopped")
	h.Sbx("doctor", "--state")
	expectNoLeftovers(h)
	h.Expect("running", "cat file /v/file", "synced\nsynced")
	h.Expect("fork", "cat file", "unsynced")
	for _, name := range []string{"paused", h.Sbx("create", "--from", "s")} {
		expectCount(h, name, 1)
	}
}
