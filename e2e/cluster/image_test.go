package cluster

import (
	"os"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
)

// The nodes start with empty disks, and can reach no mirror.
func TestTheMainJobInTheImage(t *testing.T) {
	rig.Long(t)
	rig.Need(t, "runc")
	archive := os.Getenv("SBX_TEST_IMAGE")
	if archive == "" || !clusterrig.Root() {
		t.Skip("NOT TESTED: the image needs root, and its archive in SBX_TEST_IMAGE; `make test-cluster` builds it")
	}
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 2, Routers: 1, Image: archive})
	operator := c.Host()
	operator.Sbx("tenant", "create", "acme", "--max-workspaces", "10")
	tenant := operator.With("SBX_TOKEN=" + operator.Sbx("token", "create", "ci", "--tenant", "acme"))
	repo := operator.Repo("api", map[string]string{"index.html": "hello\n"})

	const serving = "curl -fsS --retry 20 --retry-connrefused --retry-delay 1 localhost:8080 2>/dev/null; pgrep -x perl"
	wants := map[*rig.Host]string{}
	for _, h := range []*rig.Host{operator, tenant} {
		h.Sbx("create", "api", "--repo", repo)
		h.Expect("api", "git log -1 --format=%H; sudo id -u", operator.Git(repo, "rev-parse", "HEAD")+"\n0")
		shell := h.Terminal(h.Command("ssh", "api"))
		shell.Await("dev@api")
		shell.Type("exit 7\n")
		rig.Equal(t, "the shell's exit code", shell.Wait(), 7)
		wants[h] = "hello\n" + h.Sh("api", `setsid perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalPort => 8080, Listen => 5);
			while ($c = $l->accept) { while (<$c> =~ /\S/) {} print $c "HTTP/1.0 200 OK\r\n\r\n", qx(cat index.html); close $c }' >/dev/null 2>&1 & echo $!`)
		h.Expect("api", serving, wants[h])

		h.Sbx("snapshot", "api", "ready")
		rig.Equal(t, "fork", h.Sbx("fork", "api", "try", "--count", "2"), "try-1\ntry-2")
		h.Sbx("create", "again", "--from", "ready")
		h.Sbx("pause", "api", "try-1")
		for _, name := range []string{"try-1", "try-2", "again", "api"} {
			h.Expect(name, serving, wants[h])
		}
		h.Sbx("rm", "--force", "try-1", "try-2", "again")
	}

	// A pod that is replaced, and then a move through the store, keep the processes.
	node := c.NodeOf("acme.api")
	node.Stop()
	node.Start()
	operator.Eventually("the router has heard of the node", func() bool { return tenant.Try("exec", "api", "--", "true").Code == 0 })
	tenant.Expect("api", serving, wants[tenant])
	operator.Sbx("node", "drain", node.Name)
	rig.Equal(t, "it has moved", c.NodeOf("acme.api") != node, true)
	for h, want := range wants {
		h.Expect("api", serving, want)
	}
}
