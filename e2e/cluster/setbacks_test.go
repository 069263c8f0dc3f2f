package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// twoNodes gives a cluster of the test's own, in which a node is soon found lost.
func twoNodes(t *testing.T) (c *clusterrig.Cluster, h *rig.Host) {
	rig.Long(t)
	c = clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 1, Set: []string{"node.lease=4s"}})
	return c, c.Host()
}

// sleeping makes a paused workspace with a file and a backup, and gives its node and the other.
func sleeping(c *clusterrig.Cluster, h *rig.Host, name string, flags ...string) (home, other *clusterrig.Pod) {
	h.Sbx(append(createSmallest(name), flags...)...)
	h.Sh(name, "echo kept >~/note")
	h.Sbx("pause", name)
	awaitObject(c, h, name, "is backed up", isBackedUp)
	return c.NodeOf(name), otherThan(c, c.NodeOf(name))
}

func awaitNode(h *rig.Host, node *clusterrig.Pod, state string) {
	h.T.Helper()
	h.Eventually(node.Name+" is "+state, func() bool {
		for _, n := range rig.JSON[[]api.Node](h, "node", "ls") {
			if n.Name == node.Name {
				return n.State == state
			}
		}
		return false
	})
}

func TestASleepingWorkspaceMovesOnlyOnceTheStoreHasIt(t *testing.T) {
	c, h := twoNodes(t)
	home, other := sleeping(c, h, "api")

	t.Log("the store is away")
	c.S3.Kill()
	moveTo(c, "api", other)
	rig.Equal(t, "its node", awaitObject(c, h, "api", "has a problem", hasProblem("backup")).Status.Node, home.Name)
	moveTo(c, "api", home)
	c.S3.Start()

	t.Log("the store has lost the backup")
	home.Local().Sbx("store", "rm", objectNamed(c, "api").Status.Backup.Address)
	h.Eventually("the drain succeeds", func() bool { return h.Try("node", "drain", home.Name).Code == 0 })
	rig.Equal(t, "its node", h.Info("api").Node, other.Name)

	t.Log("it moves again without having woken, and leaves nothing behind")
	h.Sbx("node", "drain", home.Name, "--undo")
	h.Sbx("node", "drain", other.Name)
	h.Expect("api", "cat ~/note", "kept")
	h.Sbx("rm", "--force", "api")
	h.Eventually("the store has nothing of it", func() bool { return h.Sbx("store", "ls", "--json") == "[]" })
}

func TestAWorkspaceThatItsNextNodeCannotFetchIsSentBack(t *testing.T) {
	c, h := twoNodes(t)
	home, other := sleeping(c, h, "api")
	// With a file in place of this directory, each adoption fails at once.
	h.WriteFiles(other.Home, map[string]string{"store/unwanted": ""})
	moveTo(c, "api", other)
	awaitObject(c, h, "api", "has a problem", hasProblem("could not be brought from its backup"))
	h.Sbx("node", "drain", other.Name)
	awaitObject(c, h, "api", "is back", func(o workspaceObject) bool { return o.Status.Node == home.Name && o.Status.Move == nil })
	h.Expect("api", "cat ~/note", "kept")
}

func TestAWorkspaceThatCannotStartOnItsNextNodeKeepsItsLastGoodCopy(t *testing.T) {
	c, h := twoNodes(t)
	h.Sbx(createSmallest("api")...)
	h.Sh("api", "echo kept >~/note")
	home := c.NodeOf("api")
	other := otherThan(c, home)
	local := other.Local()
	resume := local.Arm("node-adopted", "wait")
	draining := h.Start(h.Command("node", "drain", home.Name))
	local.AwaitStep("node-adopted")
	// The store's own server, which is the rig's, loses every layer.
	lose, err := http.NewRequest(http.MethodDelete, fmt.Sprintf("http://%s:8888/buckets/%s/.sbx/layers?recursive=true", c.S3.Address, strings.TrimPrefix(c.Store, "s3://")), nil)
	rig.Must(t, err)
	reply, err := http.DefaultClient.Do(lose)
	rig.Must(t, err)
	reply.Body.Close()
	resume()
	if r := draining(); r.Code != 1 || !strings.Contains(r.Stdout, "it is yet to be started again") {
		t.Fatal(r)
	}

	h.Sbx("node", "drain", home.Name, "--undo")
	moveTo(c, "api", home)
	awaitObject(c, h, "api", "is back", func(o workspaceObject) bool { return o.Status.Node == home.Name && isRunning(o) })
	h.Expect("api", "cat ~/note", "kept")
}

func TestAVolumeOutlastsAWorkspaceThatIsGivenUpWithItsNode(t *testing.T) {
	for _, backedUp := range []bool{true, false} {
		t.Run(fmt.Sprint("backed up: ", backedUp), func(t *testing.T) {
			c, h := twoNodes(t)
			h.Sbx("volume", "create", "data", "--size", "1G")
			h.Sbx(append(createSmallest("api"), "-v", "data:/data")...)
			h.Sh("api", "echo kept >/data/note; sync")
			awaitObject(c, h, "api", "runs", isRunning)
			if backedUp {
				h.Sbx("pause", "api")
				awaitObject(c, h, "api", "is backed up", isBackedUp)
			}
			home := c.NodeOf("api")
			home.Kill()
			h.Sbx("rm", "--force", "api")
			awaitObject(c, h, "api", "is gone", isGone)
			if !backedUp {
				home.Start()
				awaitEmpty(home)
				awaitNode(h, home, "ready")
			}
			rig.Equal(t, "the volumes", h.Sbx("volume", "ls", "-q"), "data")
			rig.Equal(t, "the volume's file", h.Sbx("run", "-v", "data:/data", "--", "cat", "/data/note"), "kept")
		})
	}
}

func TestANodeBringsBackNothingThatWasRemovedOrBuiltAgain(t *testing.T) {
	c, h := twoNodes(t)
	first, second := c.Nodes[0], c.Nodes[1]
	on := func(n *clusterrig.Pod, args ...string) string {
		t.Helper()
		h.Sbx("node", "drain", otherThan(c, n).Name)
		defer h.Sbx("node", "drain", otherThan(c, n).Name, "--undo")
		return h.Sbx(args...)
	}
	build := func(n *clusterrig.Pod, name, text string) {
		on(n, "template", "build", name, h.Repo(name+text, map[string]string{"Dockerfile": "FROM sbx/base\nCOPY note /note\n", "note": text}))
	}
	build(first, "rebuilt", "old")
	build(first, "removed", "old")
	on(first, createSmallest("api")...)
	h.Sbx("snapshot", "api", "removed", "--disk-only")
	h.Sbx("snapshot", "api", "kept", "--disk-only")
	h.Sbx("rm", "--force", "api")
	build(second, "rebuilt", "new")

	t.Log("the node with the newer build is away")
	h.Sbx("node", "drain", second.Name)
	second.Stop()
	rig.Equal(t, "the template's file", h.Sbx("run", "--template", "rebuilt", "--", "cat", "/note"), "new")
	second.Start()

	t.Log("a node is away during a removal")
	first.Stop()
	h.Sbx("snapshot", "rm", "removed")
	h.Sbx("template", "rm", "removed")
	first.Start()
	awaitNode(h, first, "ready")
	rig.Equal(t, "the snapshots", h.Sbx("snapshot", "ls", "-q"), "kept")
	local := first.Local()
	h.Eventually("the node has neither", func() bool {
		return local.Sbx("snapshot", "ls", "-q") == "kept" && !strings.Contains(local.Sbx("template", "ls", "-q"), "removed")
	})
	h.Eventually("its lease lists neither", func() bool { return !strings.Contains(c.Kubectl("get", "lease", first.Name, "-o", "json"), "obsolete") })
}

// tenantOnFirstNode makes the tenant acme with the volume data, and drains the second node so that all it makes is on the first.
func tenantOnFirstNode(t *testing.T) (c *clusterrig.Cluster, operator, h *rig.Host) {
	c, operator = twoNodes(t)
	operator.Sbx("tenant", "create", "acme")
	h = operator.With("SBX_TENANT=acme")
	operator.Sbx("node", "drain", c.Nodes[1].Name)
	h.Sbx("volume", "create", "data", "--size", "1G")
	return c, operator, h
}

func TestADeletedTenantStaysWhileANodeIsAway(t *testing.T) {
	c, operator, h := tenantOnFirstNode(t)
	c.Nodes[0].Stop()
	c.Kubectl("delete", "tenant", "acme", "--wait=false")
	says := func(text string) {
		t.Helper()
		operator.Eventually("the tenant says "+text, func() bool {
			var tenant struct{ Status struct{ Problem string } }
			rig.Must(t, c.Object("tenants/acme", &tenant))
			return strings.Contains(tenant.Status.Problem, text)
		})
	}
	says(c.Nodes[0].Name + ", which does not answer")
	c.Nodes[0].Start()
	says("1 volume on " + c.Nodes[0].Name)
	h.Sbx("volume", "rm", "data")
	operator.Eventually("the tenant is gone", func() bool { return c.Object("tenants/acme", new(struct{})) != nil })
}

func TestANewTenantInheritsNothingFromANodeThatWasAway(t *testing.T) {
	c, operator, h := tenantOnFirstNode(t)
	h.Sbx(createSmallest("box")...)
	c.Nodes[0].Stop()
	awaitNode(operator, c.Nodes[0], "stopped")

	if r := operator.Try("tenant", "rm", "--force", "acme"); r.Code != 0 || !strings.Contains(r.Stderr, "holds its name") {
		t.Fatal(r)
	}
	rig.Equal(t, "the tenants", len(rig.JSON[[]api.Tenant](operator, "tenant", "ls")), 0)
	operator.Refused(1, c.Nodes[0].Name, "tenant", "create", "acme")
	c.Nodes[0].Start()
	operator.Eventually("the name is free", func() bool { return operator.Try("tenant", "create", "acme").Code == 0 })
	rig.Equal(t, "what the new tenant has", h.Sbx("volume", "ls", "-q")+h.Sbx("snapshot", "ls", "-q")+h.States(), "")
}
