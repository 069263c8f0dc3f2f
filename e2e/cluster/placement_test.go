package cluster

import (
	"fmt"
	"strings"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestASnapshotGoesToAnotherNodeAndADrainMovesAWorkspace(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	from := rig.JSON[api.Workspace](h, "create", "api").Node
	pid := h.Sh("api", "echo kept >~/note; sleep 1000 >/dev/null 2>&1 & echo $!")
	h.Sbx("snapshot", "api", "ready")
	t.Cleanup(func() {
		h.Try("node", "drain", from, "--undo")
		h.Try("snapshot", "rm", "ready")
	})

	drained := rig.JSON[api.Drained](h, "node", "drain", from)
	rig.Equal(t, "the drain", fmt.Sprint(drained), "{1 []}")
	expectText(t, h.Sbx("node", "ls"), "draining")
	copied := rig.JSON[api.Workspace](h, "create", "copy", "--from", "ready")
	for _, w := range []api.Workspace{rig.JSON[api.Workspace](h, "info", "api"), copied} {
		if h.Expect(w.Name, "cat ~/note /proc/"+pid+"/comm", "kept\nsleep"); w.Node == from {
			t.Errorf("%s is on the drained node", w.Name)
		}
	}
	rig.Equal(t, "the snapshots", h.Sbx("snapshot", "ls", "-q"), "ready")
	h.Refused(1, "already a snapshot named ready", "snapshot", "api", "ready")
	h.Sbx("snapshot", "rm", "ready")
	rig.Equal(t, "the snapshots, after rm", h.Sbx("snapshot", "ls", "-q"), "")
}

func TestVolumesAndTemplatesInACluster(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 2, Set: []string{"node.lease=3s"}})
	h := c.Host()
	h.Sbx("volume", "create", "data")
	h.Refused(1, "already a volume named data", "volume", "create", "data")
	repo := h.Repo("app", map[string]string{"Dockerfile": "FROM sbx/base\nCOPY note /note\n", "note": "built\n"})
	for _, script := range []string{"echo kept >/data/note", "grep kept /data/note"} {
		h.Sbx("run", "--repo", repo, "-v", "data:/data", "--", "sh", "-c", script)
	}
	h.Sbx("volume", "rm", "data")

	h.Sbx("node", "drain", c.Nodes[1].Name)
	h.Sbx("template", "build", "mine", repo)
	h.Sbx("create", "api")
	h.Sh("api", "echo saved >~/note")
	h.Sbx("snapshot", "api", "ready")
	h.Sbx("rm", "--force", "api")
	h.Sbx("node", "drain", c.Nodes[1].Name, "--undo")
	local := c.Nodes[0].Local()
	h.Eventually("the store has both", func() bool {
		return strings.Contains(local.Try("store", "ls", c.Store+"/library/snapshots").Stdout, "ready") &&
			strings.Contains(local.Try("store", "ls", c.Store+"/library/templates").Stdout, "mine")
	})
	c.Nodes[0].Lose()
	rig.Equal(t, "the snapshots", h.Sbx("snapshot", "ls", "-q"), "ready")
	rig.Equal(t, "the snapshot's file", h.Sbx("run", "--from", "ready", "--", "sh", "-c", "cat ~/note"), "saved")
	rig.Equal(t, "the template's file", h.Sbx("run", "--template", "mine", "--", "cat", "/note"), "built")
	h.Sbx("template", "rm", "mine")
	if listed := h.Sbx("template", "ls", "-q"); strings.Contains(listed, "mine") {
		t.Errorf("the template is still listed:\n%s", listed)
	}
}

func TestAForkSpillsOver(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	home := rig.JSON[api.Workspace](h, "create", "api", "--label", "team=a").Node
	pid := h.Sh("api", "sleep 1000 >/dev/null 2>&1 & echo $!")
	// The node has no room for them all, and then none for the first that starts.
	local := nodeNamed(c, home).Local()
	local.Arm("memory-admitted", "fail")
	resume := local.Arm("launched", "wait")
	forking := h.Start(h.Command("fork", "api", "try", "--count", "3"))
	local.AwaitStep("launched")
	local.Arm("memory-admitted", "fail")
	resume()
	if r := forking(); r.Code != 0 || !strings.Contains(r.Stderr, "other nodes") {
		t.Fatal(r)
	}
	away := 0
	for _, w := range rig.JSON[[]api.Workspace](h, "ls")[1:] {
		rig.Equal(t, w.Name, fmt.Sprint(w.State, " ", w.Parent, " ", w.Labels), "running api map[team:a]")
		if h.Expect(w.Name, "hostname; cat /proc/"+pid+"/comm", w.Name+"\nsleep"); w.Node != home {
			away++
		}
	}
	rig.Equal(t, "the forks on other nodes", away, 1)
}
