package e2e

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestPauseKeepsUnsyncedFilesProcessesAndTheTime(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	pid, want := startCounter(h, "a"), ""
	for round := 1; round <= 5; round++ {
		want += fmt.Sprint(round)
		h.Sh("a", fmt.Sprintf("printf %d >file-%[1]d", round))
		h.Sbx("pause", "a")
		rig.Equal(t, "processes of a paused workspace", len(h.ProcessesOf("a")), 0)
		h.Sbx("resume", "a")
		h.Expect("a", "kill -0 "+pid+"; cat file-*", want)
		expectCount(h, "a", round)
	}
	h.Sbx("snapshot", "a", "old")
	h.Sbx("pause", "a")
	time.Sleep(10 * time.Second)
	expectClock(h, "a")
	h.Sbx("create", "b", "--from", "old")
	expectClock(h, "b")

	// A stop keeps the files alone, and lets processes finish first, even from a pause.
	h.Sh("a", `(trap 'echo bye >bye; exit' TERM; touch trapped; sleep 1000 & wait) >/dev/null 2>&1 &
		until [ -e trapped ]; do sleep 0.1; done; printf 6 >file-6`)
	h.Sbx("pause", "a")
	h.Sbx("stop", "a")
	rig.Equal(t, "states", h.States(), "a=stopped b=running")
	woken := h.Try("exec", "a", "--", "sh", "-c", "cat file-* bye; pgrep -c sleep")
	rig.Equal(t, "after a stop", woken.Stdout+woken.Stderr, "123456bye\n0\n")
}

func TestSnapshotsUnderLoad(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	yes := startSession(h, "a", "exec yes")
	var streamed atomic.Int64
	go func() {
		for {
			n, err := io.CopyN(io.Discard, yes.out, 4096)
			if streamed.Add(n); err != nil {
				return
			}
			time.Sleep(time.Millisecond)
		}
	}()
	var churn sync.WaitGroup
	var stop atomic.Bool
	defer churn.Wait()
	defer stop.Store(true)
	churn.Go(func() {
		for n := 0; !stop.Load(); n++ {
			if r := h.Try("exec", "a", "--", "echo", fmt.Sprint(n)); r.Code != 0 || r.Stdout != fmt.Sprintln(n) {
				t.Error(r)
			}
		}
	})
	for _, name := range []string{"one", "two", "three"} {
		h.Sbx("snapshot", "a", name)
		before := streamed.Load()
		h.Eventually("the stream goes on", func() bool { return streamed.Load() > before+3<<20 })
	}
	h.Sbx("fork", "a", "b")
	h.Sbx("create", "c", "--from", "two")
	for _, name := range []string{"a", "b", "c"} {
		h.Expect(name, "hostname; pkill -x yes", name)
	}
	rig.Equal(t, "the stream's exit code", yes.wait().Code, 128+15)
}

func TestForksAreIndependent(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "parent", "--repo", h.Repo("r", map[string]string{"tracked/file": "tracked\n"}), "--env", "KEPT=yes")
	h.Sh("parent", "mkdir dir; echo plain >dir/file; echo linked >one; ln one two")
	startCounter(h, "parent")
	rig.Equal(t, "names", h.Sbx("fork", "parent", "--count", "2"), "parent-1\nparent-2")

	seen := map[string]string{}
	for _, name := range []string{"parent", "parent-1", "parent-2"} {
		for _, fact := range strings.Fields(h.Sh(name, "od -An -N16 -tx8 /dev/urandom; hostname; cat /etc/machine-id; echo $(hostname) >>mine")) {
			if other, same := seen[fact]; same {
				t.Errorf("%s and %s share %s", other, name, fact)
			}
			seen[fact] = name
		}
	}
	rig.Equal(t, "facts", len(seen), 12)
	h.Sbx("rm", "--force", "parent")

	h.Expect("parent-1", `git mv tracked renamed; perl -e 'rename "dir", "moved" or die $!'; echo more >>one; cat renamed/file moved/file two mine`,
		"tracked\nplain\nlinked\nmore\nparent-1")
	h.Expect("parent-2", "cat tracked/file dir/file two mine; echo $KEPT", "tracked\nplain\nlinked\nparent-2\nyes")

	// Forks of a running, a paused and a stopped workspace, each removed once it has a child.
	h.Sbx("fork", "parent-1", "second")
	h.Sbx("pause", "second")
	h.Sbx("fork", "second", "third")
	rig.Equal(t, "the paused parent", h.Info("second").State, api.Paused)
	h.Sbx("rm", "--force", "parent-1", "parent-2", "second")
	expectCount(h, "third", 1)
	h.Sbx("stop", "third")
	h.Sbx("fork", "third", "fourth")
	h.Sbx("rm", "--force", "third")
	h.Expect("fourth", "hostname; cat moved/file two", "fourth\nplain\nlinked\nmore")
}

func TestSnapshotRestoreAndSpace(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a")
	empty := rig.JSON[api.Usage](h, "df").StateBytes
	h.Sh("a", "echo first >file; head -c 40M /dev/urandom >big")
	startCounter(h, "a")
	h.Sbx("snapshot", "create", "a", "first")
	h.Refused(1, "already a snapshot named first", "snapshot", "a", "first")
	h.Sh("a", "echo second >file")
	expectCount(h, "a", 1)

	kept := h.Sbx("snapshot", "restore", "a", "first")
	rig.Equal(t, "snapshots", h.Sbx("snapshot", "ls", "-q"), "first\n"+kept)
	h.Expect("a", "cat file; echo third >file", "first")
	expectCount(h, "a", 1)
	h.Sbx("snapshot", "restore", "a", kept)
	h.Expect("a", "cat file", "second")
	expectCount(h, "a", 2)

	rig.Equal(t, "a name after the snapshot", h.Sbx("create", "--from", "first"), "first")
	h.Refused(2, "settles --memory", "create", "--from", "first", "--memory", "300M")
	h.Sbx("rm", "--force", "a")
	h.Sbx(append([]string{"snapshot", "rm"}, strings.Fields(h.Sbx("snapshot", "ls", "-q"))...)...)
	h.Expect("first", "cat file; wc -c <big", "first\n41943040")
	if used := rig.JSON[api.Usage](h, "df").StateBytes; used < empty+30<<20 {
		t.Errorf("df says %d bytes with 40 MiB in use, and said %d without", used, empty)
	}
	h.Sbx("rm", "--force", "first")
	if used := rig.JSON[api.Usage](h, "df").StateBytes; used > empty+5<<20 {
		t.Errorf("%d bytes are still in use; it was %d at first", used, empty)
	}
	expectNoLeftovers(h)
}
