package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/e2e/internal/visitors"
)

func visited(c *clusterrig.Cluster) visitors.Server {
	s := visitors.Server{Operator: c.Host().With("SSL_CERT_FILE=" + c.CA), TLS: c.TLS(), Domain: clusterrig.Domain}
	for _, router := range c.Routers {
		s.API = append(s.API, clusterrig.URL(router.Address))
		s.SSH = append(s.SSH, fmt.Sprint(router.Address, ":", clusterrig.SSHPort))
	}
	return visitors.Open(s)
}

func TestTenantsVisitThroughRouters(t *testing.T) {
	python := rig.Python(t, "python")
	s := visited(clusterrig.Shared(t))
	s.Namesakes("acme")
	s.Briefly()
	visitors.RunE2B(s.WithE2B(), python, "Apart.test_sandboxes")
}

func TestPreviewsAndSSHKeysThroughRouters(t *testing.T) {
	rig.Long(t)
	s := visited(clusterrig.Shared(t))
	s.Namesakes("", "acme", "bolt")
	s.Previews()
	s.OverSSH()
}

func TestE2BThroughRouters(t *testing.T) {
	rig.Long(t)
	python := rig.Python(t, "python")
	s := visited(clusterrig.Shared(t))
	visitors.RunE2B(s.WithE2B(), python, "Apart", "Nodes", "Stored", "Copies")
}

func TestE2BWhenANodeIsLost(t *testing.T) {
	rig.Long(t)
	python := rig.Python(t, "python")
	c := clusterrig.Shared(t)
	s := visited(c)
	h := s.WithE2B()
	wait := h.Start(h.Tool(python, rig.Absolute(t, "python", "e2b_tenants.py"), "Loss.test_a_lost_node"))
	var name []byte
	h.Eventually("the script has named a node", func() bool {
		name, _ = os.ReadFile(filepath.Join(h.Dir, "node"))
		return name != nil
	})
	heal := c.Isolate(c.Nodes[slices.IndexFunc(c.Nodes, func(n *clusterrig.Pod) bool { return n.Name == string(name) })])
	defer heal()
	if r := wait(); r.Code != 0 {
		t.Fatal(r)
	}
}

// A sandbox is a throwaway, and the operator's is one like any tenant's.
func TestE2BWithoutTheAPIServer(t *testing.T) {
	rig.Long(t)
	python := rig.Python(t, "python")
	c := clusterrig.Shared(t)
	s := visited(c)
	s.Operator.Sbx("tenant", "set", "bolt", "--max-workspaces", "off") // a node claims its share of a quota from Kubernetes
	theirs := s.WithE2B()
	own := rig.JSON[map[string]string](s.Operator, "e2b", "env")["E2B_API_KEY"]
	defer c.Isolate(c.API)()
	visitors.RunE2B(theirs.With("E2B_API_KEY="+own, "SBX_TENANT="), python, "Nodes.test_an_idempotency_key", "Apart.test_sandboxes")
}

func TestE2BsJavaScriptSDKThroughRouters(t *testing.T) {
	rig.Long(t)
	node := rig.Need(t, "node")
	rig.Need(t, rig.Absolute(t, "js", "node_modules", ".bin", "tsc")) // which comes with the SDK
	c := clusterrig.Shared(t)
	s := visited(c)
	h := s.WithE2B().With("NODE_EXTRA_CA_CERTS="+c.CA, "LONG=1")
	rig.Equal(t, "the script", h.Output(h.Tool(node, rig.Absolute(t, "js", "e2b.js"))), "done")
	rig.Equal(t, "what is left", h.States(), "")
}
