package e2e

import (
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestWorkSavedDuringAStopIsNotRemoved(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a", "--repo", h.Repo("r", map[string]string{"file": "x"}))
	h.Sh("a", `(trap 'echo precious >work; exit' TERM; touch /tmp/trapped; sleep 1000 & wait) >/dev/null 2>&1 &
		until [ -e /tmp/trapped ]; do sleep 0.1; done`)
	h.Sbx("stop", "a")
	h.Refused(1, "exists nowhere else", "rm", "a")
	rig.Equal(t, "states", h.States(), "a=stopped")
	h.Expect("a", "cat work", "precious")
}

// gitsync's tests have the kinds of work. These are the ones that take a real guest.
func TestRemovalCanBeUndone(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("volume", "create", "data", "--size", "256M")
	h.Sbx("create", "a", "--repo", h.Repo("r", map[string]string{"file": "x"}), "--volume", "data:/data", "--label", "job=1", "--env", "COLOUR=red",
		"--on-start", "git update-index --no-skip-worktree file && git checkout -q file")
	h.Sh("a", `sudo mkdir -m 700 private; sudo touch private/work; git -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m work
		git init -q --bare ~/b.git; git remote add b ~/b.git; git push -q b main`)
	h.Refused(1, "uncommitted changes to private/ (unreadable); unpushed commits on main (1)", "rm", "a")

	// The start command would undo the edit, if the search let it run.
	h.Sh("a", `sudo rm -r private; git push -q origin main:side; git update-index --skip-worktree file; echo edit >>file`)
	startCounter(h, "a")
	h.Sbx("pause", "--hold", "a")
	events := len(auditOf(h, "a"))
	h.Refused(1, "uncommitted changes to file", "rm", "a")
	rig.Equal(t, "events during the search", len(auditOf(h, "a")), events)
	rig.Equal(t, "held", h.Info("a").Held, true)
	expectNoLeftovers(h)
	h.Sbx("resume", "a")
	expectCount(h, "a", 1)

	h.Sh("a", `printf x >file; git -c user.name=t -c user.email=t@example.test tag -am release v1; git push -q origin v1
		git config user.name t; git config user.email t@example.test`)
	h.Sbx("fork", "a", "tagged", "--paused")
	h.Sbx("rm", "tagged")
	h.Sbx("undelete", "tagged")
	h.Sbx("rm", "--force", "tagged")

	h.Sh("a", "echo unsynced >~/notes; echo one >/data/log")
	h.Sbx("rm", "a")
	kept := rig.JSON[[]api.RemovedWorkspace](h, "undelete", "--list")
	rig.Equal(t, "what is kept", len(kept), 1)
	expectIn(h, h.Sbx("df"), kept[0].ID)
	h.Sbx("create", "a", "--volume", "data:/data")
	h.Expect("a", "echo two >>/data/log; cat /data/log", "one\ntwo")
	h.Refused(1, "--as", "undelete", "a")
	h.Sbx("rm", "a")

	h.Sbx("undelete", kept[0].ID)
	rig.Equal(t, "states", h.States(), "a=stopped")
	rig.Equal(t, "the label", h.Info("a").Labels["job"], "1")
	h.Expect("a", "cat ~/notes /data/log; echo $COLOUR; git fetch -q", "unsynced\none\ntwo\nred")
	if r := h.Try("undelete", "a", "--as", "b"); r.Code != 0 || !strings.Contains(r.Stderr, "nothing at /data, because the volume data is in use by a") {
		t.Fatal(r)
	}
	h.Expect("b", "hostname; touch /data/own; ls /data", "b\nown")

	h.Sbx("rm", "--force", "b")
	h.Refused(1, "no removed workspace", "undelete", "b")
	expectNoLeftovers(h)
}

func TestARestoreDoesNotWidenThePushRule(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "free", "--repo", h.Repo("r", map[string]string{"file": "x"}))
	h.Sbx("snapshot", "free", "clean")
	h.Sbx("create", "bound", "--from", "clean", "--push", "none", "--on-start", "echo hooked")
	rig.Equal(t, "audited runs of the hook", strings.Count(h.Sbx("audit", "bound", "--json"), `"event":"exec"`), 1)
	h.Sbx("snapshot", "restore", "bound", "clean")
	h.Sbx("create", "heir", "--from", h.Sbx("snapshot", "bound"))
	rig.Equal(t, "push rules", h.Info("free").Push+" "+h.Info("bound").Push+" "+h.Info("heir").Push, "all none none")
}
