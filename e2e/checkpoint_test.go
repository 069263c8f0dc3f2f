package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func checkpointsOf(h *rig.Host, name string) (names []string) {
	for _, s := range rig.JSON[[]api.Snapshot](h, "snapshot", "ls") {
		if s.Checkpoint && s.Workspace == name && !s.Memory {
			names = append(names, s.Name)
		}
	}
	return names
}

// awaitCheckpoint gives the first that was begun after the call.
func awaitCheckpoint(h *rig.Host, name string, change func()) string {
	h.T.Helper()
	var before []string
	// With nothing changing, the series comes to rest.
	h.Eventually("no more checkpoints are taken", func() bool {
		before = checkpointsOf(h, name)
		time.Sleep(2500 * time.Millisecond)
		return len(before) > 0 && slices.Equal(before, checkpointsOf(h, name))
	})
	change()
	h.Eventually("a checkpoint is taken", func() bool { return !slices.Equal(before, checkpointsOf(h, name)) })
	after := checkpointsOf(h, name)
	return after[len(after)-1]
}

func TestCheckpointsUndoARemovalOfFiles(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Refused(2, "cannot be 5 ms", "create", "--checkpoint-every", "5ms")
	made := rig.JSON[api.Workspace](h, "create", "a", "--repo", h.Repo("app", map[string]string{"src/file": "one\n"}), "--checkpoint-every", "1s")
	rig.Equal(t, "the setting", made.CheckpointEveryMS, 1000)
	startCounter(h, "a")
	good := awaitCheckpoint(h, "a", func() { h.Sh("a", "echo work >>src/file") })

	// The supervisor brings a daemon back for them.
	awaitCheckpoint(h, "a", func() {
		h.Sh("a", "setsid sh -c 'sleep 1; rm -rf src' >/dev/null 2>&1 &")
		count := func() int {
			found, _ := filepath.Glob(filepath.Join(h.Home, "snapshots", "*"))
			return len(found)
		}
		before := count()
		h.Sbx("daemon", "stop")
		h.Eventually("one is taken with no command", func() bool { return count() > before })
	})
	h.Eventually("the files are gone", func() bool { return h.Sh("a", "ls") == "" })
	h.Sbx("ttl", "a", "--checkpoint-every", "1h")
	h.Sbx("cp", "--snapshot", good, "src", "a:")
	h.Expect("a", "cat src/file; rm -r src", "one\nwork")
	expectCount(h, "a", 1)
	h.Sbx("snapshot", "rm", h.Sbx("snapshot", "restore", "a", good))
	h.Expect("a", "cat src/file", "one\nwork")

	// They go when their workspace goes for good.
	rig.Equal(t, "a fork's setting", rig.JSON[[]api.Workspace](h, "fork", "a", "b")[0].CheckpointEveryMS, 3_600_000)
	h.Eventually("the fork has its own", func() bool { return len(checkpointsOf(h, "b")) == 1 })
	h.Sbx("snapshot", "export", good, "kept.sbx")
	h.Sbx("snapshot", "import", "kept.sbx", good+"-copy")
	h.Sh("a", "git checkout .")
	h.Sbx("rm", "a")
	h.Sbx("rm", "--force", "b")
	if a, b := checkpointsOf(h, "a"), checkpointsOf(h, "b"); !slices.Contains(a, good) || len(b) > 0 {
		t.Errorf("these are left: %v %v", a, b)
	}
	h.Sbx("prune")
	rig.Equal(t, "the snapshots", h.Sbx("snapshot", "ls", "-q"), good+"-copy")
}

func TestCheckpointsKeepNoWorkspaceAwake(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a", "--idle", "4s", "--checkpoint-every", "1s")
	h.Eventually("it sleeps", func() bool { return h.States() == "a=paused" })
	before := len(checkpointsOf(h, "a"))
	h.Sh("a", "echo work >file")
	h.Eventually("they go on after a wake", func() bool { return len(checkpointsOf(h, "a")) > before })
}

func TestFilesAreCopiedOutOfAnySnapshot(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("volume", "create", "data", "--size", "256M")
	h.Sbx("create", "a", "--volume", "data:/data", "--on-start", "echo started >>~/starts")
	h.Sh("a", `echo one >'a b'; echo two >/data/file; sudo sh -c 'umask 77; echo three >/secret'`)
	h.Eventually("it has started", func() bool { return h.Sh("a", "cat ~/starts || true") == "started" })
	rig.Equal(t, "the memory of a disk-only one", rig.JSON[api.Snapshot](h, "snapshot", "a", "disk", "--disk-only").Memory, false)
	h.Sbx("snapshot", "a", "whole")
	h.Sbx("pause", "a")
	rig.Equal(t, "the same of a paused workspace", rig.JSON[api.Snapshot](h, "snapshot", "a", "asleep", "--disk-only").Memory, false)
	h.Sh("a", "rm 'a b' /data/file")
	for _, s := range []string{"disk", "whole", "asleep"} {
		h.Sbx("cp", "--snapshot", s, "a b", "/data/file", "~/starts", s+"/")
		rig.Equal(t, "the files of "+s, readText(t, h.Dir, s+"/a b")+readText(t, h.Dir, s+"/file")+readText(t, h.Dir, s+"/starts"), "one\ntwo\nstarted\n")
	}
	h.Sbx("cp", "--snapshot", "disk", "--user", "root", "/secret", "a:/tmp/back")
	h.Expect("a", "sudo cat /tmp/back", "three")
	for _, to := range []string{".", "a:"} {
		if r := h.Try("cp", "--snapshot", "disk", "missing", to); r.Code != 1 || !strings.Contains(r.Stderr, "missing") {
			t.Error(r)
		}
	}
	h.Refused(1, "no snapshot named", "cp", "--snapshot", "none", "file", ".")
	h.Refused(2, "names a workspace", "cp", "--snapshot", "disk", "a:file", ".")
	h.Refused(2, "is empty", "cp", "--snapshot", "", "a:file", ".")
	rig.Equal(t, "states", h.States(), "a=running")
	h.Sbx("doctor", "--state")
}
