package e2e

import (
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestPausedForksTakeNoMemoryUntilTheyAreUsed(t *testing.T) {
	t.Parallel()
	const identity = "hostname; cat /etc/machine-id; head -c8 /dev/urandom | od -An -tx8"
	h := rig.New(t)
	h.Sbx("create", "a")
	startCounter(h, "a")
	h.Refused(2, "--branch", "fork", "a", "--paused", "--branch")
	h.Sbx("snapshot", "a", "s")
	before := rig.JSON[api.Usage](h, "df").StateBytes
	children := rig.JSON[[]api.Workspace](h, "fork", "a", "--paused", "--count", "20")
	if added := rig.JSON[api.Usage](h, "df").StateBytes - before; len(children) != 20 || added > 20<<20 {
		t.Errorf("%d children added %d bytes", len(children), added)
	}
	for _, child := range children {
		if child.State != api.Paused || len(h.ProcessesOf(child.Name)) > 0 {
			t.Errorf("%s is %s, with %v", child.Name, child.State, h.ProcessesOf(child.Name))
		}
	}
	seen := map[string]bool{}
	for _, name := range []string{"a", "a-1", "a-20", h.Sbx("fork", "a-2", "--paused")} {
		expectCount(h, name, 1)
		lines := strings.Split(h.Sh(name, identity), "\n")
		rig.Equal(t, "the hostname", lines[0], name)
		for _, line := range lines {
			if seen[line] {
				t.Errorf("%s shares %q with another", name, line)
			}
			seen[line] = true
		}
	}
}

func TestASessionDoesNotWaitForACapture(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	for _, verb := range []string{"snapshot", "fork"} {
		disarm := h.Arm("snapshot-captured", "wait")
		capture := h.Start(h.Command(verb, "a", verb))
		h.AwaitStep("snapshot-captured")
		h.Expect("a", "touch "+verb+"; echo served", "served")
		disarm()
		rig.Equal(t, "the exit code of the "+verb, capture().Code, 0)
	}
	h.Expect("fork", "ls snapshot; test ! -e fork", "snapshot")
}
