package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A workspaceObject is what these tests read of one. It is empty if there is none.
type workspaceObject struct {
	Metadata struct{ UID string }
	Status   struct {
		ID, Node, State, Problem string
		Move, Recovered          *struct{ From string }
		Backup                   struct {
			Address         string
			TakenAt         time.Time
			Memory, Current bool
		}
	}
}

func objectNamed(c *clusterrig.Cluster, name string) (o workspaceObject) {
	_ = c.Object("workspaces/"+name, &o)
	return o
}

func awaitObject(c *clusterrig.Cluster, h *rig.Host, name, what string, holds func(workspaceObject) bool) (o workspaceObject) {
	c.T.Helper()
	came := false
	defer func() {
		if !came {
			c.T.Logf("the object %s: %+v", name, o)
		}
	}()
	h.Eventually(name+" "+what, func() bool {
		time.Sleep(50 * time.Millisecond)
		o = objectNamed(c, name)
		return holds(o)
	})
	came = true
	return o
}

func isRunning(o workspaceObject) bool { return o.Status.State == "running" && o.Status.Move == nil }
func isGone(o workspaceObject) bool    { return o.Metadata.UID == "" }

func hasProblem(text string) func(workspaceObject) bool {
	return func(o workspaceObject) bool { return strings.Contains(o.Status.Problem, text) }
}

func workspaceManifest(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: sbx.internal/v1\nkind: Workspace\nmetadata: {name: %s}\nspec: {%s}\n", name, spec)
}

func TestKubectlMakesAndRemovesWorkspaces(t *testing.T) {
	c := clusterrig.Shared(t)
	h := c.Host()
	c.Apply(workspaceManifest("applied", "ttl: 1h, env: {WORD: hello}") + workspaceManifest("greedy", "repo: /etc") +
		workspaceManifest("astray", "nodeName: nowhere") + workspaceManifest("nobody.box", ""))
	made := awaitObject(c, h, "applied", "runs", isRunning)
	h.Expect("applied", "echo $WORD | tee word", "hello")
	row := strings.Fields(c.Kubectl("get", "workspaces", "applied", "--no-headers"))
	rig.Equal(t, "kubectl's row", strings.Join(row[:4], " "), "applied running "+made.Status.Node+" "+h.Info("applied").ExpiresAt.UTC().Format(time.RFC3339))
	awaitObject(c, h, "greedy", "is held to a token's powers", hasProblem("may not name a path on the host"))
	awaitObject(c, h, "astray", "says that its node is unknown", hasProblem("there is no node named nowhere"))
	awaitObject(c, h, "nobody.box", "says that its tenant is unknown", hasProblem("there is no tenant named nobody"))

	c.Kubectl("delete", "workspace", "greedy", "astray", "nobody.box")

	t.Log("deleting the object protects work")
	h.Sbx("create", "work", "--repo", h.Repo("project", map[string]string{"README": "hello\n"}))
	h.Sh("work", "echo unsaved > notes")
	awaitObject(c, h, "work", "runs", isRunning)
	c.Kubectl("delete", "workspace", "work", "applied", "--wait=false")
	awaitObject(c, h, "work", "says why it stays", hasProblem("has work that exists nowhere else"))
	h.Expect("work", "cat notes", "unsaved")
	c.Kubectl("annotate", "workspace", "work", "sbx.internal/force=true")
	awaitObject(c, h, "work", "is gone", isGone)
	awaitObject(c, h, "applied", "is gone", isGone)
	rig.Equal(t, "the workspaces", h.States(), "")

	h.Sbx("undelete", "applied")
	h.Expect("applied", "cat word", "hello")
	rig.Equal(t, "the ID", awaitObject(c, h, "applied", "runs again", isRunning).Status.ID, made.Status.ID)
}

func TestNamesAreUniqueAcrossNodes(t *testing.T) {
	c := clusterrig.Shared(t)
	h, calls := c.Host(), c.Client()
	objects := func() string { return c.Kubectl("get", "workspaces", "-o", "jsonpath={.items[*].metadata.name}") }
	c.Apply(workspaceManifest("box", "nodeName: "+c.Nodes[0].Name) + workspaceManifest("box-2", "nodeName: "+c.Nodes[len(c.Nodes)-1].Name))
	awaitObject(c, h, "box", "runs", isRunning)
	awaitObject(c, h, "box-2", "runs", isRunning)

	h.Refused(1, "there is already a workspace named box-2", "rename", "box", "box-2")
	h.Refused(1, "there is already a workspace named box-2", "fork", "box", "box", "--count", "2", "--paused")
	if _, err := calls.Create(t.Context(), api.CreateRequest{Name: "failed", CPUs: 999}); err == nil {
		t.Error("a create with 999 CPUs succeeded")
	}
	rig.Equal(t, "the objects right after calls that failed", objects(), "box box-2")
	once := client.WithIdempotencyKey(t.Context(), "once")
	for range 2 {
		forks, err := calls.Fork(once, "box", api.ForkRequest{Count: 2, Paused: true})
		rig.Must(t, err)
		rig.Equal(t, "the forks", forks[0].Name+" "+forks[1].Name, "box-3 box-4")
	}
	once = client.WithIdempotencyKey(t.Context(), "once more")
	for range 2 {
		w, err := calls.Create(once, api.CreateRequest{})
		rig.Must(t, err)
		rig.Equal(t, "the generated name", w.Name, "box-5")
	}

	h.Sbx("rename", "box-3", "renamed")
	h.Sbx("rm", "box-4")
	rig.Equal(t, "the objects right after a rename and a removal", objects(), "box box-2 box-5 renamed")
	h.Sbx("ttl", "box-5", "--ttl", "1s", "--on-expire", "discard")
	awaitObject(c, h, "box-5", "goes with its workspace", isGone)

	lease, err := calls.Lease(t.Context())
	rig.Must(t, err)
	throwaway, err := calls.Create(t.Context(), api.CreateRequest{Lease: lease})
	rig.Must(t, err)
	rig.Equal(t, "the objects beside a throwaway", objects(), "box box-2 renamed")
	_, err = calls.Keep(t.Context(), throwaway.Name)
	rig.Must(t, err)
	rig.Equal(t, "the ID in the object of a throwaway that was kept", objectNamed(c, throwaway.Name).Status.ID, throwaway.ID)
}

func TestNodesShareATenantsKeysAndSecretsUntilItIsDeleted(t *testing.T) {
	c := clusterrig.Shared(t)
	h := c.Host()
	c.Apply("apiVersion: sbx.internal/v1\nkind: Tenant\nmetadata: {name: applied}\nspec: {maxWorkspaces: 2}\n" + workspaceManifest("applied.box", ""))
	awaitObject(c, h, "applied.box", "runs", isRunning)
	own := h.With("SBX_TENANT=applied")
	// versions gives the different contents that the nodes have of a file, with "" for none.
	versions := func(path string) (all []string) {
		for _, n := range c.Nodes {
			found, _ := filepath.Glob(filepath.Join(n.Home, "tenants", "applied", "*", path))
			content, _ := os.ReadFile(strings.Join(found, ""))
			all = append(all, string(content))
		}
		return slices.Compact(all)
	}
	for _, value := range []string{"first-value", "second-value"} {
		set := own.Command("secret", "set", "WORD")
		set.Stdin = strings.NewReader(value)
		own.Output(set)
		if got := versions("secrets/stored/WORD"); len(got) != 1 || !strings.Contains(got[0], value) {
			t.Fatalf("when the call has returned, the nodes have %q", got)
		}
	}
	key := versions("git.key")[0]
	for _, path := range []string{"git.key", "ssh/host_key", "ssh/id_ed25519", "secrets/authority.json"} {
		if got := versions(path); len(got) != 1 || got[0] == "" {
			t.Errorf("the nodes have %d versions of %s", len(got), path)
		}
	}
	c.Kubectl("delete", "secret", "sbx-shared.applied")
	h.Eventually("the nodes put a lost Secret back", func() bool {
		return c.KubectlCommand("get", "secret", "sbx-shared.applied").Run() == nil && strings.Contains(own.Sbx("secret", "ls"), "WORD")
	})
	own.Sbx("secret", "rm", "WORD")
	rig.Equal(t, "the key", strings.Join(versions("git.key"), ""), key)

	var tenant struct{ Status struct{ Problem string } }
	c.Kubectl("delete", "tenant", "applied", "--wait=false")
	h.Eventually("the tenant says why it stays", func() bool {
		return c.Object("tenants/applied", &tenant) == nil && strings.Contains(tenant.Status.Problem, "1 workspace on node-")
	})
	own.Expect("box", "echo still here", "still here")
	rig.Equal(t, "the secret that was removed", strings.Join(versions("secrets/stored/WORD"), ""), "")
	c.Kubectl("annotate", "tenant", "applied", "sbx.internal/force=true")
	h.Eventually("the tenant is gone", func() bool { return c.Object("tenants/applied", &tenant) != nil })
	rig.Equal(t, "the key", strings.Join(versions("git.key"), ""), "")
	rig.Equal(t, "its objects", c.Kubectl("get", "workspace/applied.box", "secret/sbx-shared.applied", "--ignore-not-found"), "")
}

func TestTheLossOfTheDefinitionsCostsNoWork(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("tenant", "create", "kept")
	own := h.With("SBX_TENANT=kept")
	own.Sbx("create", "db")
	pid := startSleeper(own, "db")
	before := awaitObject(c, h, "kept.db", "runs", isRunning)

	// Other tests' clusters have left objects, whose finalizers nobody would remove.
	for line := range strings.Lines(c.Kubectl("get", "workspaces,tenants", "-A", "--no-headers", "-o", "custom-columns=:.metadata.namespace,:.kind,:.metadata.name")) {
		if left := strings.Fields(line); left[0] != c.Objects {
			c.Kubectl("patch", "--namespace", left[0], left[1], left[2], "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
		}
	}
	names := []string{"crd/workspaces.sbx.internal", "crd/tenants.sbx.internal"}
	create := c.KubectlCommand("create", "-f", "-")
	create.Stdin = strings.NewReader(c.Kubectl(append([]string{"get", "-o", "yaml"}, names...)...))
	c.Kubectl(append([]string{"delete", "--timeout=40s"}, names...)...)
	rig.Must(t, create.Run())
	after := awaitObject(c, h, "kept.db", "has an object again", isRunning)
	rig.Equal(t, "the ID", after.Status.ID, before.Status.ID)
	h.Eventually("the tenant can be made again", func() bool { return h.Try("tenant", "create", "kept").Code == 0 })
	own.Expect("db", "kill -0 "+pid+" && echo alive", "alive")
	h.Sbx("tenant", "rm", "--force", "kept")
}
