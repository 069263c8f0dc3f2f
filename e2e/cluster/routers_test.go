package cluster

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func nodeNamed(c *clusterrig.Cluster, name string) *clusterrig.Pod {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *clusterrig.Pod) bool { return n.Name == name })]
}

func expectText(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q is not in:\n%s", part, text)
	}
}

// The Service gives each connection to the next router, so every command here uses both.
func TestTheMainJobThroughRouters(t *testing.T) {
	c := clusterrig.Shared(t)
	h := c.Host()
	repo := h.Repo("app", map[string]string{"file": "committed\n"})
	made := rig.JSON[api.Workspace](h, "create", "api", "--repo", repo)
	rig.Equal(t, "its node", made.Node, c.NodeOf("api").Name)
	h.Refused(1, "already a workspace named api", "create", "api")

	h.WriteFiles(h.Dir, map[string]string{"sbx.conf": h.Sbx("ssh-config") + "\n", "note": "carried\n"})
	editor := h.With("SBX_HOST=", "SBX_TOKEN=", "SBX_CA=")
	rig.Equal(t, "ssh", editor.Output(editor.Tool(rig.Need(t, "ssh"), "-F", filepath.Join(h.Dir, "sbx.conf"), "sbx-api", "cat file")), "committed")
	h.Sbx("cp", filepath.Join(h.Dir, "note"), "api:note")
	h.Sh("api", "git add note; git -c user.name=Test -c user.email=test@example.com commit -qm Far")
	pull := h.Command("git", "pull", "api")
	pull.Dir = repo
	h.Output(pull)
	rig.Equal(t, "the commit", h.Git(repo, "show", "sbx/api/main:note"), "carried")

	h.Sbx("fork", "api", "try")
	rig.Equal(t, "the fork's node", rig.JSON[api.Workspace](h, "info", "try").Node, made.Node)
	h.Sbx("rename", "try", "second")
	rig.Equal(t, "the states", h.States(), "api=running second=running")
	h.Sbx("rm", "--force", "second")
	h.Refused(1, `no workspace named "second"`, "info", "second")

	h.WriteFiles(repo, map[string]string{"file": "dirty\n"})
	if r := h.Try("run", "--repo", repo, "--", "sh", "-c", "cat file; exit 7"); r.Code != 7 || r.Stdout != "dirty\n" {
		t.Error(r)
	}
	rig.Equal(t, "the states", h.States(), "api=running")
	h.Refused(1, "no one daemon", "daemon", "stop")
}

func TestTheOtherClientsThroughRouters(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("create", "api")
	view := h.Terminal(h.Command())
	view.Await("api")
	h.Sbx("create", "later")
	view.Await("later")
	view.Type("q")
	rig.Equal(t, "the live view's exit code", view.Wait(), 0)

	h.Sbx("exec", "-d", "api", "--", "perl", "-MIO::Socket::INET", "-e", `$s=IO::Socket::INET->new(LocalPort=>8000,Listen=>5); while($c=$s->accept){print $c "hello\n"; close $c}`)
	forward := h.Command("forward", "api", "18000:8000")
	forwarded := h.Start(forward)
	h.Eventually("the port answers", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:18000")
		if err != nil {
			return false
		}
		defer conn.Close()
		said, _ := io.ReadAll(conn)
		return string(said) == "hello\n"
	})
	rig.Must(t, forward.Process.Signal(os.Interrupt))
	forwarded()

	h.Sh("later", "echo back >~/note")
	h.Sbx("rm", "later")
	h.Sbx("undelete", "later")
	h.Expect("later", "cat ~/note", "back")
	h.Sbx("rm", "--force", "later")
	expectText(t, h.Sbx("audit", "later"), "removed")
	for _, command := range [][]string{{"df"}, {"usage"}, {"doctor"}, {"template", "ls"}, {"daemon", "status"}, {"store", "ls"}, {"prune"}} {
		h.Sbx(command...)
	}

	var nodes []string
	for line := range strings.Lines(h.Sbx("run", "--count", "4", "--parallel", "4", "--", "hostname")) {
		nodes = append(nodes, strings.TrimSpace(line[strings.LastIndex(line, "-"):]))
	}
	if slices.Sort(nodes); len(slices.Compact(nodes)) < 2 {
		t.Error("all runs were on one node")
	}
	run := h.Command("run", "--name", "mine", "--", "sleep", "1000")
	killed := h.Start(run)
	h.Eventually("it runs", func() bool { return h.States() == "api=running mine=running" })
	h.Refused(1, "already a workspace named mine", "create", "mine")
	rig.Must(t, run.Process.Kill())
	killed()
	h.Eventually("it goes with its lease", func() bool { return h.States() == "api=running" })
}

func TestMCPThroughRouters(t *testing.T) {
	rig.Long(t)
	h := clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 2}).Host()
	repo := h.Repo("sums", map[string]string{"add.sh": "echo $(($1 - $2))\n", "test.sh": "sum=$(sh add.sh 3 2); echo got $sum; [ $sum = 5 ]\n"})
	h.Sbx("create", "private")
	h.Sbx("snapshot", "private", "private")
	h.Sbx("create", "looser", "--label", "sbx.mcp=default", "--label", "sbx.mcp.policy=other")
	script, err := filepath.Abs("../python/agent.py")
	rig.Must(t, err)
	agent := h.Tool(rig.Python(t, "python"), "-B", script, h.Program, "mcp", "--repo", repo, "--allow", "allowed.test", "--max-workspaces", "6")
	rig.Equal(t, "the agent", h.Output(agent), "done")
	rig.Equal(t, "the states", h.States(), "again=running looser=running private=running try-2=running work=running")
}

func TestRoutersAmidFailures(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	node := nodeNamed(c, rig.JSON[api.Workspace](h, "create", "api").Node)

	// A token's session through one router ends when another removes it.
	visitor := c.Via(c.Routers[0]).With("SBX_TOKEN=" + c.Via(c.Routers[1]).Sbx("token", "create", "visitor"))
	visitor.Refused(1, "first token", "token", "ls")
	shell := visitor.Terminal(visitor.Command("exec", "api", "--", "sh", "-c", "echo rea''dy; sleep 1000"))
	shell.Await("ready")
	c.Via(c.Routers[1]).Sbx("token", "rm", "visitor")
	if shell.Wait() == 0 {
		t.Error("the session ended well")
	}

	// SIGTERM lets a command finish.
	first := c.Via(c.Routers[0])
	slow := first.Terminal(first.Command("exec", "api", "--", "sh", "-c", "echo rea''dy; sleep 3; exit 4"))
	slow.Await("ready")
	c.Routers[0].Stop()
	rig.Equal(t, "its exit code", slow.Wait(), 4)
	c.Routers[0].Start()

	heal := c.Isolate(c.API)
	h.Expect("api", "echo reached", "reached")
	rig.Equal(t, "a throwaway, with no API server", h.Sbx("run", "--", "echo", "ran"), "ran")
	rig.Equal(t, "its removal has waited for the API server", strings.Contains(node.Log(), "yet to follow"), false)
	rig.Equal(t, "the states", h.States(), "api=running")
	heal()

	heal = c.Cut(node, c.Routers...)
	expectText(t, rig.JSON[[]api.Workspace](h, "ls")[0].Problem, "does not answer")
	h.Refused(1, "the node "+node.Name, "pause", "api")
	heal()
	h.Eventually("it is reached again", func() bool { return h.Try("exec", "api", "--", "true").Code == 0 })
}

func TestATenantThroughRouters(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("tenant", "create", "routed", "--max-workspaces", "1")
	theirs := h.With("SBX_TOKEN=" + h.Sbx("token", "create", "routed", "--tenant", "routed"))
	theirs.Sbx("create", "api", "--repo", theirs.Repo("app", map[string]string{"file": "theirs\n"}))
	theirs.Expect("api", "cat file", "theirs")
	theirs.Refused(1, "quota", "create", "more")
	theirs.Sbx("snapshot", "api", "ready")
	rig.Equal(t, "what the operator sees", h.States()+h.Sbx("snapshot", "ls", "-q"), "")
	rig.Equal(t, "what it uses", rig.JSON[api.Tenant](h, "tenant", "info", "routed").Used.Workspaces, 1)
	theirs.Refused(1, "may not", "node", "ls")
	h.Refused(1, "still has", "tenant", "rm", "routed")
	h.Sbx("tenant", "rm", "--force", "routed")
	theirs.Refused(1, "no valid token", "ls")
}
