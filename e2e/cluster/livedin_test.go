package cluster

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// countingServer adds a row for each request, and answers with its PID, the rows, and the checks of its database and its memory.
const countingServer = `import http.server, os, sqlite3, zlib
memory = os.urandom(128 << 20)
digest = zlib.crc32(memory)
db = sqlite3.connect("/data/app.db", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table if not exists visits(at)")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        db.execute("insert into visits values(datetime())")
        rows, check = (db.execute(q).fetchone()[0] for q in ("select count(*) from visits", "pragma integrity_check"))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.getpid()} {rows} {check} {zlib.crc32(memory) == digest}".encode())
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
`

func TestATenantsLivedInWorkspaceIsDrainedAndThenLosesItsNode(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 3, Routers: 1, Set: []string{"node.lease=6s", "node.backupEvery=5s"}})
	operator := c.Host()
	operator.Sbx("tenant", "create", "acme", "--max-workspaces", "1", "--max-cpus", "1", "--max-memory", "1G")
	h := operator.With("SBX_TOKEN=" + operator.Sbx("token", "create", "alice", "--tenant", "acme"))
	set := h.Command("secret", "set", "API_TOKEN")
	set.Stdin = strings.NewReader("a-value-for-the-test\n")
	h.Output(set)
	h.Sbx("volume", "create", "data", "--size", "1G")
	repo := h.Repo("app", map[string]string{"server.py": countingServer})
	h.Sbx("create", "api", "--template", "e2b-base", "--repo", repo, "--cpus", "1", "--memory", "1G", "-v", "data:/data", "--secret", "API_TOKEN@api.test")
	h.Sh("api", "head -c 128M /dev/urandom >~/large; cd; cksum large >sum; echo precious >~/deleted")
	h.Sbx("ttl", "api", "--checkpoint-every", "1h")
	var checkpoint string
	h.Eventually("it has a checkpoint", func() bool { checkpoint = h.Sbx("snapshot", "ls", "-q"); return checkpoint != "" })
	h.Sh("api", "rm ~/deleted; echo far >note; git add note; git -c user.name=Test -c user.email=test@example.com commit -qm Far")

	h.WriteFiles(h.Dir, map[string]string{"sbx.conf": h.Sbx("ssh-config") + "\n"})
	ssh := func(script string) string {
		t.Helper()
		return h.Output(h.Tool(rig.Need(t, "ssh"), "-F", filepath.Join(h.Dir, "sbx.conf"), "sbx-api", script))
	}
	const visit = "curl -s --noproxy '*' --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:8000"
	h.Sbx("exec", "-d", "api", "--", "python3", "server.py")
	pid, _, _ := strings.Cut(ssh(visit), " ")
	placeholder := ssh("echo $API_TOKEN")
	shell := h.Terminal(h.Command("attach", "api", "work"))
	shell.Type("WORD=remem''bered; echo se''t\r")
	shell.Await("set")
	view := h.Terminal(h.Command())
	view.Await("api")
	expectWhole := func() {
		t.Helper()
		rig.Equal(t, "the large file and the placeholder", ssh("cd; cksum large | cmp - sum && echo $API_TOKEN"), placeholder)
		volumes := rig.JSON[[]api.Volume](h, "volume", "ls")
		rig.Equal(t, "the volumes", fmt.Sprint(len(volumes), volumes[0].Workspace), "1api")
		rig.Equal(t, "the state", h.States(), "api=running")
	}

	first, began := c.NodeOf("acme.api"), time.Now()
	rig.Equal(t, "the drain", fmt.Sprint(rig.JSON[api.Drained](operator, "node", "drain", first.Name)), "{1 []}")
	t.Log("the drain took", time.Since(began))
	shell.Wait()
	rig.Equal(t, "the server, after the drain", ssh(visit), pid+" 2 ok True")
	shell = h.Terminal(h.Command("attach", "api", "work"))
	shell.Type("echo $WORD; exit\r")
	shell.Await("remembered")
	shell.Wait()
	first.Lose()
	expectWhole()
	expectText(t, execByMCP(h, "api", visit), pid+" 3 ok True")

	written := time.Now()
	awaitObject(c, h, "acme.api", "is backed up", func(o workspaceObject) bool { return o.Status.Backup.TakenAt.After(written) })
	second := c.NodeOf("acme.api")
	second.Lose()
	began = time.Now()
	awaitObject(c, h, "acme.api", "runs on the last node", func(o workspaceObject) bool { return o.Status.Node != second.Name && isRunning(o) })
	t.Log("the failover took", time.Since(began))
	expectText(t, h.Try("exec", "-d", "api", "--", "python3", "server.py").Stderr, "api lost its node "+second.Name)
	expectText(t, ssh(visit), " 4 ok True")
	expectWhole()
	h.Refused(1, "nowhere else", "rm", "api")
	pull := h.Command("git", "pull", "api")
	pull.Dir = repo
	h.Output(pull)
	rig.Equal(t, "the commit", h.Git(repo, "show", "sbx/api/main:note"), "far")

	// The checkpoint has outlived its node. Reading it takes a workspace.
	operator.Sbx("tenant", "set", "acme", "--max-workspaces", "2", "--max-cpus", "2", "--max-memory", "2G")
	h.Sbx("cp", "--snapshot", checkpoint, "/home/user/deleted", "api:/tmp/")
	h.Expect("api", "cat /tmp/deleted", "precious")
	view.Type("q")
	rig.Equal(t, "the live view's exit code", view.Wait(), 0)
}

// execByMCP gives the JSON of the server's answer.
func execByMCP(h *rig.Host, name, command string) string {
	h.T.Helper()
	server := h.Command("mcp", "--all")
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(h.T.Context(), &mcp.CommandTransport{Command: server}, nil)
	rig.Must(h.T, err)
	defer session.Close()
	result, err := session.CallTool(h.T.Context(), &mcp.CallToolParams{Name: "exec", Arguments: map[string]string{"workspace": name, "command": command}})
	rig.Must(h.T, err)
	text, err := json.Marshal(result)
	rig.Must(h.T, err)
	return string(text)
}

func TestATenantStaysForASnapshotThatOnlyTheStoreHas(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 1, Set: []string{"node.lease=3s"}})
	operator := c.Host()
	operator.Sbx("tenant", "create", "acme")
	h := operator.With("SBX_TENANT=acme")
	h.Sbx(createSmallest("api")...)
	h.Sbx("snapshot", "api", "only", "--disk-only")
	node := c.NodeOf("acme.api")
	h.Sbx("rm", "--force", "api")
	operator.Sbx("node", "drain", node.Name)
	node.Lose()
	c.Kubectl("delete", "lease", node.Name)
	operator.Eventually("the node has left", func() bool { return len(rig.JSON[[]api.Node](operator, "node", "ls")) == 1 })

	heal := c.Isolate(c.S3)
	operator.Refused(1, "the store may have snapshots of acme", "tenant", "rm", "acme")
	heal()
	c.Kubectl("delete", "tenant", "acme", "--wait=false")
	var tenant struct{ Status struct{ Problem string } }
	operator.Eventually("the tenant says why it stays", func() bool {
		rig.Must(t, c.Object("tenants/acme", &tenant))
		return strings.Contains(tenant.Status.Problem, "(snapshots in the store)")
	})
	h.Sbx("snapshot", "rm", "only")
	operator.Eventually("the tenant is gone", func() bool { return c.Object("tenants/acme", &tenant) != nil })
}
