package e2e

import (
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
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
