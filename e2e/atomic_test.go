package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

// Each operation is failed or killed at each of its steps. It must leave the
// workspace as it was, with its processes, and nothing else behind.
func TestOperationsAreWholeOrNothing(t *testing.T) {
	t.Parallel()
	parent := rig.New(t)
	repo := parent.Repo("r", map[string]string{"file": "x"})
	parent.Sbx("create", "a")
	startCounter(parent, "a")
	parent.Sbx("snapshot", "a", "s")
	parent.Sbx("snapshot", "export", "s", "s.sbx")
	count := 0
	for _, c := range []struct{ command, step, actions string }{
		{"create b", "reserved", "fail kill"},
		{"create b", "clone", "fail kill"},
		{"create b", "start-loaded", "fail kill"},
		{"create b --repo " + repo, "checkout", "fail kill"},
		{"create b --from s", "launched", "fail kill wait"},
		{"fork a b --count 2", "reserved", "kill"},
		{"fork a b --count 2", "snapshot-captured", "fail wait"},
		{"fork a b --count 2", "start-loaded", "kill"},
		{"fork a b --count 2", "launched", "fail kill"},
		{"snapshot a t", "snapshot-captured", "fail"},
		{"snapshot a t", "snapshot-staged", "fail kill"},
		{"pause a", "pause-captured", "fail"},
		{"snapshot restore a s", "clone", "fail kill"},
		{"snapshot import s.sbx t", "import-read", "fail kill"},
		{"prune", "pruning", "fail kill"},
	} {
		for _, action := range strings.Fields(c.actions) {
			t.Run(strings.Fields(c.command)[0]+" "+c.step+" "+action, func(t *testing.T) {
				h := parent.In(t)
				disarm := h.Arm(c.step, action)
				cmd := h.Command(strings.Fields(c.command)...)
				wait := h.Start(cmd)
				if action == "wait" {
					h.AwaitStep(c.step)
					rig.Must(t, cmd.Process.Signal(syscall.SIGKILL))
					wait()
					// A round trip, by which the daemon has seen its client go.
					h.Sbx("ls")
					disarm()
					h.Eventually("it is undone", func() bool { return h.States() == "a=running" })
					h.Sbx("daemon", "stop")
				} else if r := wait(); r.Code != 1 || r.Stdout != "" {
					t.Fatalf("want a failure from %s", r)
				}
				rig.Equal(t, "states", h.States(), "a=running")
				rig.Equal(t, "snapshots", h.Sbx("snapshot", "ls", "-q"), "s")
				expectNoLeftovers(h)
				h.Eventually("no other process is left", func() bool { return len(h.Processes()) == 1+len(h.ProcessesOf("a")) })
				count++
				expectCount(h, "a", count)
			})
		}
	}
}

// Past or short of its commit, a kill leaves one whole state or the other.
func TestKillsAroundACommit(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a")
	startCounter(h, "a")
	h.Sbx("snapshot", "a", "s")
	killAt := func(step string, args ...string) {
		t.Helper()
		h.Arm(step, "kill")
		h.Try(args...)
		if _, err := os.Stat(filepath.Join(h.Dir, "faults", step)); err == nil {
			t.Fatalf("%q never reached %s", args, step)
		}
	}

	killAt("pause-published", "pause", "a")
	rig.Equal(t, "states", h.States(), "a=paused")
	killAt("start-loaded", "resume", "a")
	rig.Equal(t, "states", h.States(), "a=paused")
	expectCount(h, "a", 1)

	killAt("restore-kept", "snapshot", "restore", "a", "s")
	expectCount(h, "a", 2)

	h.Sh("a", "echo unsynced >file")
	killAt("pause-captured", "pause", "a")
	expectBoot(h, "a", "crashed")
	h.Expect("a", "cat file", "unsynced")

	killAt("retired", "rm", "a")
	rig.Equal(t, "states", h.States(), "")
	h.Eventually("only the daemon is left", func() bool { return len(h.Processes()) == 1 })
	expectNoLeftovers(h)
}

func TestInterruptsAndRemovalsDuringCreate(t *testing.T) {
	h := rig.New(t)
	for _, interrupt := range []string{"Ctrl-C", "rm"} {
		disarm := h.Arm("launched", "wait")
		cmd := h.Command("create", "a")
		wait := h.Start(cmd)
		h.AwaitStep("launched")
		rig.Equal(t, "states", h.States(), "a=creating")
		want, removed := 130, func() rig.Result { return rig.Result{} }
		if interrupt == "rm" {
			want, removed = 1, h.Start(h.Command("rm", "a"))
		} else {
			rig.Must(t, cmd.Process.Signal(syscall.SIGINT))
		}
		// The step is let go only when the interruption has had time to arrive.
		for range 20 {
			h.Sbx("ls")
		}
		disarm()
		rig.Equal(t, "create after "+interrupt, wait().Code, want)
		rig.Equal(t, "rm", removed().Code, 0)
		rig.Equal(t, "states", h.States(), "")
		expectNoLeftovers(h)
	}
}

// The state directory is on a file system of its own, away from the cache.
func TestAFullHostDisk(t *testing.T) {
	dir, _ := ownFileSystem(t, "ext4", "2G")
	h := rig.NewAt(t, filepath.Join(dir, "state"))
	h.Sbx("create", "a")
	h.Sbx("create", "b")
	startCounter(h, "a")
	sum := h.Sh("a", "head -c 48M /dev/urandom >/dev/shm/big; cksum </dev/shm/big; sync")

	filler := filepath.Join(dir, "filler")
	leave := func(bytes int64) {
		rig.Must(t, os.RemoveAll(filler))
		free, err := host.FreeDisk(dir)
		rig.Must(t, err)
		f, err := os.Create(filler)
		rig.Must(t, err)
		defer f.Close()
		// The file's own extent tree can take the last blocks.
		if err := syscall.Fallocate(int(f.Fd()), 0, 0, free-bytes); !errors.Is(err, syscall.ENOSPC) {
			rig.Must(t, err)
		}
	}
	// Another program fills the disk under captures that have been admitted.
	for _, args := range [][]string{{"snapshot", "a", "s"}, {"pause", "a"}} {
		rig.Must(t, os.RemoveAll(filler))
		disarm := h.Arm("capture-prepared", "wait")
		capture := h.Start(h.Command(args...))
		h.AwaitStep("capture-prepared")
		leave(20 << 20)
		disarm()
		expectIn(h, capture().Stderr, "space")
	}
	// First too little for a capture, and then nothing.
	for _, room := range []int64{40 << 20, 0} {
		leave(room)
		for _, args := range [][]string{{"snapshot", "a", "s"}, {"pause", "a"}, {"fork", "a", "c"}, {"create", "c"}} {
			h.Refused(1, "space", args...)
		}
		rig.Equal(t, "states", h.States(), "a=running b=running")
		rig.Equal(t, "snapshots", h.Sbx("snapshot", "ls", "-q"), "")
		expectNoLeftovers(h)
	}
	h.Sbx("daemon", "stop")
	if r := h.Try("rm", "b"); r.Code != 0 || !strings.Contains(r.Stderr, "deleted for good") {
		t.Fatal(r)
	}

	rig.Must(t, os.Remove(filler))
	expectCount(h, "a", 1)
	h.Sbx("fork", "a", "c")
	h.Expect("c", "cksum </dev/shm/big", sum)
	rig.Equal(t, "state", h.Info("a").State, api.Running)

	h.Sbx("rm", "c")
	kept := func() int { return len(rig.JSON[[]api.RemovedWorkspace](h, "undelete", "--list")) }
	rig.Equal(t, "removed workspaces while there is room", kept(), 1)
	leave(40 << 20)
	h.Eventually("the removed workspace makes way", func() bool { return kept() == 0 })
}
