package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// startSleeper gives the PID of a process that shows whether a workspace has kept its memory.
func startSleeper(h *rig.Host, name string) string {
	return h.Sh(name, "sleep 100000 </dev/null >/dev/null 2>&1 & echo $!")
}

func expectSleeper(h *rig.Host, name, pid string) {
	h.T.Helper()
	h.Expect(name, "cat /proc/"+pid+"/comm", "sleep")
}

func isBackedUp(o workspaceObject) bool { return o.Status.Backup.Current }

func otherThan(c *clusterrig.Cluster, n *clusterrig.Pod) *clusterrig.Pod {
	if len(c.Nodes) < 2 {
		c.T.Skip("NOT TESTED: it needs two nodes")
	}
	return c.Nodes[slices.IndexFunc(c.Nodes, func(other *clusterrig.Pod) bool { return other != n })]
}

func moveTo(c *clusterrig.Cluster, name string, to *clusterrig.Pod) {
	c.Kubectl("patch", "workspace", name, "--type=merge", "-p", fmt.Sprintf(`{"spec": {"nodeName": %q}}`, to.Name))
}

func awaitEmpty(n *clusterrig.Pod) {
	local := n.Local()
	local.Eventually(n.Name+" has no copy", func() bool { time.Sleep(100 * time.Millisecond); return local.States() == "" })
}

func TestAMoveKeepsProcessesAndTheWritesMadeDuringIt(t *testing.T) {
	c := clusterrig.Shared(t)
	h, calls := c.Host(), c.Client()
	h.Sbx("create", "mover", "--env", "WORD=hello")
	pid, from := startSleeper(h, "mover"), c.NodeOf("mover")
	to := otherThan(c, from)

	writing, stop := context.WithCancel(t.Context())
	written := make(chan int)
	go func() {
		n := 0
		for ; writing.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if _, err := calls.Set(t.Context(), "mover", api.SetRequest{Env: map[string]string{"LAST": fmt.Sprint(n + 1)}}); err != nil {
				t.Errorf("a call during the move: %v", err)
				break
			}
			n++
		}
		written <- n
	}()
	moveTo(c, "mover", to)
	awaitObject(c, h, "mover", "runs on the other node", func(o workspaceObject) bool { return o.Status.Node == to.Name && isRunning(o) })
	stop()
	h.Expect("mover", "echo $WORD $LAST", fmt.Sprint("hello ", <-written))
	expectSleeper(h, "mover", pid)
	awaitEmpty(from)
	rig.Equal(t, "the snapshots of the first node", from.Local().Sbx("snapshot", "ls", "--json"), "[]")

	h.Sbx("pause", "mover")
	if o := awaitObject(c, h, "mover", "is backed up at its pause", isBackedUp); !o.Status.Backup.Memory {
		t.Errorf("the backup has no memory: %+v", o)
	}
}

func TestAMoveSurvivesAKillAtEachStep(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("create", "mover")
	pid := startSleeper(h, "mover")
	for i, step := range []string{"node-leaving", "node-releasing", "node-released", "node-claimed", "node-adopted", "node-dropping"} {
		t.Log(step)
		h.Sh("mover", fmt.Sprint("echo ", i, " > unsynced"))
		from := c.NodeOf("mover")
		to, victim := otherThan(c, from), from
		if step == "node-claimed" || step == "node-adopted" {
			victim = to
		}
		victim.Local().Arm(step, "kill")
		moveTo(c, "mover", to)
		h.Eventually("the node is killed at "+step, func() bool { return !victim.Running() })
		victim.Start()
		awaitObject(c, h, "mover", "runs on another node", func(o workspaceObject) bool { return o.Status.Node != from.Name && isRunning(o) })
		h.Expect("mover", "cat unsynced", fmt.Sprint(i))
		expectSleeper(h, "mover", pid)
		awaitEmpty(from)
	}
}

func TestACopyThatWasCutOffIsStoppedAndKept(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Routers: 1, Nodes: 2, Set: []string{"node.lease=4s", "node.backupEvery=2s"}})
	h, cut, other := c.Host(), c.Nodes[0], c.Nodes[1]
	all := []string{"plain", "renamed", "removed"}
	for _, name := range all {
		c.Apply(workspaceManifest(name, "nodeName: "+cut.Name))
		awaitObject(c, h, name, "runs", isRunning)
		h.Sh(name, "echo old > file")
	}
	written := time.Now()
	for _, name := range all {
		awaitObject(c, h, name, "is backed up while it runs", func(o workspaceObject) bool { return o.Status.Backup.TakenAt.After(written) })
	}
	heal := c.Isolate(cut)
	for _, name := range all {
		cut.Local().Sh(name, "echo newer > file")
	}
	for _, name := range all {
		awaitObject(c, h, name, "runs on the other node", func(o workspaceObject) bool { return o.Status.Node == other.Name && isRunning(o) })
	}
	first := h.Try("exec", "plain", "--", "cat", "file")
	if first.Stdout != "old\n" || !regexp.MustCompile(`plain lost its node \S+, and is back from its backup of .* which was \d+s old`).MatchString(first.Stderr) {
		t.Errorf("the first command after the failover: %s", first)
	}
	rig.Equal(t, "what the second says", h.Try("exec", "plain", "--", "true").Stderr, "")
	h.Sbx("rename", "renamed", "another")
	h.Sbx("rm", "--force", "removed")

	heal()
	awaitEmpty(cut)
	told := ""
	h.Eventually("the user is told of each snapshot", func() bool {
		told += h.Try("exec", "plain", "--", "true").Stderr + h.Try("exec", "another", "--", "true").Stderr + h.Try("ls").Stderr
		return !slices.ContainsFunc(all, func(name string) bool { return !strings.Contains(told, "kept as the snapshot "+name+"-cut-off-") })
	})
	rig.Equal(t, "the workspaces", h.States(), "another=running plain=running")
	for _, name := range all {
		h.Sbx("create", "opened", "--from", regexp.MustCompile(name+`-cut-off-[-0-9a-f]+`).FindString(told))
		h.Expect("opened", "cat file", "newer")
		h.Sbx("rm", "--force", "opened")
	}
}

func TestANodeThatIsStoppedOrReplacedLosesNothing(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("create", "steady")
	pid, n := startSleeper(h, "steady"), c.NodeOf("steady")
	h.Sh("steady", "echo unsynced > file")
	n.Stop()
	if o := objectNamed(c, "steady"); o.Status.State != "paused" || !o.Status.Backup.Current || !o.Status.Backup.Memory {
		t.Fatalf("after SIGTERM: %+v", o)
	}
	n.Start()
	awaitObject(c, h, "steady", "runs again", isRunning)
	expectSleeper(h, "steady", pid)

	t.Log("the node comes back with an empty disk")
	n.Stop()
	n.Lose()
	n.Start()
	awaitObject(c, h, "steady", "is back from its backup", func(o workspaceObject) bool { return isRunning(o) && o.Status.Recovered != nil })
	h.Expect("steady", "cat file", "unsynced")
	expectSleeper(h, "steady", pid)
}

func TestANodeGoesOnWithoutTheStoreAndTheAPIServer(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("create", "steady")
	pid, n := startSleeper(h, "steady"), c.NodeOf("steady")
	awaitObject(c, h, "steady", "runs", isRunning)
	metric := func(line string) func() bool {
		return func() bool {
			reply, err := http.Get(fmt.Sprintf("http://%s:%d/metrics", n.Address, clusterrig.ProbePort))
			rig.Must(t, err)
			defer reply.Body.Close()
			text, _ := io.ReadAll(reply.Body)
			return strings.Contains(string(text), line+"\n")
		}
	}

	c.S3.Kill()
	h.Sbx("ttl", "steady", "--idle", "1s")
	awaitObject(c, h, "steady", "says that its backup failed", hasProblem("its backup failed"))
	h.Eventually("the metrics say so", metric("sbx_node_workspaces_without_backup 1"))
	c.S3.Start()
	awaitObject(c, h, "steady", "is backed up after its idle pause", func(o workspaceObject) bool { return isBackedUp(o) && o.Status.Problem == "" })
	h.Sbx("ttl", "steady", "--idle", "off")

	heal := c.Isolate(c.API)
	h.Eventually("the node notices", metric("sbx_node_in_touch 0"))
	expectSleeper(h, "steady", pid)
	h.Sbx("pause", "steady")
	rig.Equal(t, "a throwaway's output", h.Sbx("run", "--", "echo", "hello"), "hello")
	h.Refused(1, "the name other cannot be reserved", "fork", "steady", "other")
	heal()
	o := awaitObject(c, h, "steady", "is backed up again", func(o workspaceObject) bool { return isBackedUp(o) && metric("sbx_node_in_touch 1")() })
	if o.Status.Node != n.Name || o.Status.Recovered != nil {
		t.Errorf("it has failed over: %+v", o)
	}
}

func TestANodeServesOnlyRouters(t *testing.T) {
	c := clusterrig.Shared(t)
	health := func(config *tls.Config) error {
		caller := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		reply, err := caller.Get(fmt.Sprintf("https://%s:%d/v1/health", c.Nodes[0].Address, clusterrig.NodePort))
		if err == nil {
			rig.Equal(t, "the status", reply.StatusCode, http.StatusOK)
			reply.Body.Close()
		}
		return err
	}
	config := c.PeerTLS()
	rig.Must(t, health(config))
	config.Certificates = nil
	if health(config) == nil {
		t.Error("the node served a caller with no certificate")
	}
}
