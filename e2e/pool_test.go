package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/unixsock"
)

// spares counts the guests that the pool has ready.
func spares(h *rig.Host) (n int) {
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return unixsock.Dial(ctx, filepath.Join(h.Home, "daemon.sock"))
	}}}
	reply, err := web.Get("http://sbx/v1/metrics")
	rig.Must(h.T, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	rig.Must(h.T, err)
	_, figure, _ := strings.Cut(string(text), "sbx_pool_guests ")
	_, err = fmt.Sscan(figure, &n)
	rig.Must(h.T, err)
	return n
}

func fillPool(h *rig.Host, size int) {
	h.T.Helper()
	for range 2 {
		h.Sbx("rm", h.Sbx("create"))
	}
	h.Eventually("the pool is full", func() bool { return spares(h) == size })
}

func TestThePool(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_POOL=2", "TOKEN="+secretValue)
	fillPool(h, 2)
	rig.Equal(t, "states", h.States(), "")
	before := h.Processes()

	h.Sbx("create", "a", "--env", "A=1", "--allow", "a.test", "--secret", "TOKEN@a.test")
	h.Sbx("create", "b")
	for _, name := range []string{"a", "b"} {
		if !slices.ContainsFunc(before, func(p rig.Process) bool { return p.PID == h.ProcessesOf(name)[0].PID }) {
			t.Fatalf("%s is not from the pool", name)
		}
		expectClock(h, name)
	}
	const identity = "cat /etc/machine-id; head -c 16 /dev/urandom | cksum"
	for line := range strings.Lines(h.Sh("a", identity)) {
		if strings.Contains(h.Sh("b", identity), line) {
			t.Errorf("both have %s", line)
		}
	}
	h.Expect("a", `hostname; echo "$A ${TOKEN:+set}"; getent hosts denied.test || echo work >file`, "a\n1 set")
	h.Expect("b", `hostname; echo "[$A$TOKEN]"; ls`, "b\n[]")
	expectIn(h, h.Sbx("audit", "a"), "denied.test")

	startCounter(h, "a")
	h.Sbx("fork", "a", "c")
	h.Sbx("pause", "a")
	for _, name := range []string{"a", "c"} {
		expectCount(h, name, 1)
	}
	h.Sbx("rm", "a", "c")

	// A removal shuts the guest down after its directory has moved, which for a spare is the second move.
	fillPool(h, 2)
	h.Sh(h.Sbx("create", "e"), "echo unsynced >file")
	h.Sbx("rm", "e")
	h.Expect(h.Sbx("undelete", "e"), "cat file", "unsynced")
	h.Sbx("rm", "--force", "e")

	for _, step := range []string{"spare-moved", "assigned"} {
		for _, action := range []string{"fail", "kill"} {
			fillPool(h, 2)
			h.Arm(step, action)
			rig.Equal(t, "a create that is cut short", h.Try("create", "d").Code, 1)
			rig.Equal(t, "states", h.States(), "b=running")
		}
	}
	// The spares go with the daemon, and a workspace that was one does not.
	fillPool(h, 2)
	h.Daemon().Signal(syscall.SIGKILL)
	h.Sbx("snapshot", "b")
	expectOnlyWorkspaces(h)
	fillPool(h, 2)
	h.Sbx("daemon", "stop", "--pause")
	rig.Equal(t, "processes", len(h.Processes()) <= 1, true)
	rig.Equal(t, "states", h.States(), "b=paused")
	left, err := os.ReadDir(filepath.Join(h.Home, "pool"))
	rig.Equal(t, "what the pool has left", fmt.Sprint(left, err), "[] <nil>")
	expectNoLeftovers(h)
}

func TestThePoolServesTwoShapesInTurn(t *testing.T) {
	t.Parallel()
	h, sizes := rig.New(t, "SBX_POOL=1"), []string{"256M", "512M"}
	for _, size := range slices.Repeat(sizes, 2) {
		h.Sbx("rm", "--force", h.Sbx("create", "--memory", size))
	}
	h.Eventually("the pool has one of each", func() bool { return spares(h) == 2 })
	before := h.Processes()
	for _, size := range sizes {
		name := h.Sbx("create", "--memory", size)
		if !slices.ContainsFunc(before, func(p rig.Process) bool { return p.PID == h.ProcessesOf(name)[0].PID }) {
			t.Errorf("the workspace of %s is not from the pool", size)
		}
	}
}

func TestPooledCapturesWaitFrozen(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_POOL=1")
	repo := h.Repo("app", map[string]string{"file": "one\n"})
	h.Sbx("create", "a", "--repo", repo)
	startCounter(h, "a")
	// A spare that ran while it waited would note the pool's name for it.
	h.Sh("a", `setsid sh -c 'while :; do hostname >>/tmp/names; sleep 0.05; done' >/dev/null 2>&1 &`)
	h.Sbx("snapshot", "a", "s")
	h.Sbx("pause", "a")
	pooled := func(name string, flags ...string) {
		t.Helper()
		n := spares(h)
		h.Sbx("rm", "--force", h.Sbx(append([]string{"create"}, flags...)...), h.Sbx(append([]string{"create"}, flags...)...))
		h.Eventually("the pool has it", func() bool { return spares(h) > n })
		time.Sleep(time.Second) // in which a guest that ran would show
		before := h.Processes()
		h.Sbx(append([]string{"create", name}, flags...)...)
		if !slices.ContainsFunc(before, func(p rig.Process) bool { return p.PID == h.ProcessesOf(name)[0].PID }) {
			t.Fatalf("%s is not from the pool", name)
		}
		expectClock(h, name)
	}
	pooled("b", "--from", "s", "--env", "A=1")
	expectCount(h, "b", 1)
	h.Expect("b", "sleep 0.3; uniq /tmp/names; echo $A; git ls-remote origin | grep -c HEAD", "a\nb\n1\n1")
	h.Sbx("pause", "b")
	expectCount(h, "b", 2)

	// A snapshot that takes the name must not be served by the spares of the last.
	h.Eventually("the pool is full", func() bool { return spares(h) == 1 })
	h.Sbx("snapshot", "rm", "s")
	h.Eventually("its spare is gone", func() bool { return spares(h) == 0 })
	h.Sh("b", "echo later >~/mark")
	h.Sbx("snapshot", "b", "s")
	rig.Equal(t, "the new snapshot's file", h.Sbx("run", "--from", "s", "--", "cat", "/home/dev/mark"), "later")

	pooled("c", "--repo", repo)
	h.Expect("c", "hostname; cat file; git ls-remote origin | grep -c HEAD", "c\none\n1")
	for _, action := range []string{"fail", "kill"} {
		// A failed start costs the set-up, so the first of these makes it anew.
		for range 3 {
			h.Sbx("rm", "--force", h.Sbx("create", "--repo", repo))
		}
		h.Eventually("the pool is full", func() bool { return spares(h) == 1 })
		h.Arm("assigned", action)
		rig.Equal(t, "a create that is cut short", h.Try("create", "d", "--repo", repo).Code, 1)
		rig.Equal(t, "states", h.States(), "a=paused b=running c=running")
	}
	h.Sbx("daemon", "stop")
	expectNoLeftovers(h)
}
