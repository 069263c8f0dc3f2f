package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
)

func TestTheChartOnARealAPIServer(t *testing.T) {
	c := clusterrig.Start(t, clusterrig.Options{})
	expectLeastRights(c)
	expectDefinitions(c)

	router, node := c.Secret("sbx-router-peer"), c.Secret("sbx-node-peer")
	rig.Must(t, shakeHands(t, router, node))
	if shakeHands(t, map[string][]byte{"tls.crt": node["tls.crt"], "tls.key": node["tls.key"], "ca.crt": router["ca.crt"]}, node) == nil {
		t.Error("a node takes orders from a node's certificate")
	}

	secrets := func() []map[string][]byte {
		return []map[string][]byte{c.Secret("sbx-token"), c.Secret("sbx-router-peer"), c.Secret("sbx-node-peer"), c.Secret("sbx-tls")}
	}
	before := secrets()
	rig.Must(t, c.Helm("upgrade", "node.kvm=true", "router.service.type=LoadBalancer", "networkPolicy.clients[0].ipBlock.cidr=198.18.0.0/16"))
	rig.Equal(t, "an upgrade keeps the token and the certificates", reflect.DeepEqual(secrets(), before), true)
	rig.Must(t, c.Helm("upgrade", "domain=other.test"))
	rig.Equal(t, "a new name keeps all but the API's certificate", reflect.DeepEqual(secrets()[:3], before[:3]), true)
	pair, err := tls.X509KeyPair(c.Secret("sbx-tls")["tls.crt"], c.Secret("sbx-tls")["tls.key"])
	rig.Must(t, err)
	for _, name := range []string{"a.other.test", "localhost", c.Address, "sbx." + c.Namespace + ".svc"} {
		rig.Must(t, pair.Leaf.VerifyHostname(name))
	}

	for set, want := range map[string]string{
		"image.repository=":                 "image.repository is required",
		"node.leese=3s":                     "leese",
		"store.url=bucket":                  "/store/url",
		"workspaceNamespace=" + c.Namespace: "nodes could read the routers' keys",
		"node.existingPeerSecret=mine":      "set both",
	} {
		if err := c.Helm("upgrade", set); err == nil || !strings.Contains(strings.SplitN(err.Error(), "\n", 2)[1], want) {
			t.Errorf("--set %s gave %v; want %q", set, err, want)
		}
	}
}

func expectLeastRights(c *clusterrig.Cluster) {
	for _, r := range []struct {
		who, verb, group, resource, namespace string
		allowed                               bool
	}{
		{"node", "watch", "", "secrets", c.Objects, true},
		{"node", "get", "", "secrets", c.Namespace, false},
		{"node", "list", "", "secrets", "", false},
		{"node", "update", "sbx.internal", "tenants", c.Objects, false},
		{"node", "create", "", "pods", c.Objects, false},
		{"router", "update", "sbx.internal", "tenants", c.Objects, true},
		{"router", "get", "", "secrets", c.Namespace, false},
		{"router", "create", "coordination.k8s.io", "leases", c.Objects, false},
		{"router", "list", "sbx.internal", "workspaces", "", false},
	} {
		if c.May(r.who, r.verb, r.group, r.resource, r.namespace) != r.allowed {
			c.T.Errorf("want %+v", r)
		}
	}
}

func expectDefinitions(c *clusterrig.Cluster) {
	manifest := func(kind, name, spec string) string {
		return fmt.Sprintf("---\napiVersion: sbx.internal/v1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, spec)
	}
	c.Apply(manifest("Workspace", "acme.api", `template: go, cpus: 4, memory: 1.5GiB, idle: "off", ttl: 1h30m`) + manifest("Tenant", "acme", "maxMemory: 64G"))
	c.Kubectl("patch", "workspace", "acme.api", "--subresource=status", "--type=merge", "-p", `{"status": {"state": "paused", "node": "n", "expiresAt": "2999-01-01T00:00:00Z"}}`)
	rig.Equal(c.T, "the columns", strings.Join(strings.Fields(c.Kubectl("get", "ws"))[:9], " "), "NAME STATE NODE EXPIRES AGE acme.api paused n 2999-01-01T00:00:00Z")

	mistakes := map[string]string{
		"spec.memory": manifest("Workspace", "a", `memory: "2048"`), "spec.ttl": manifest("Workspace", "b", `ttl: "60"`),
		"spec.cpu\"": manifest("Workspace", "c", "cpu: 2"), "only one of": manifest("Workspace", "d", "template: go, snapshot: s"),
		"a.b.c": manifest("Workspace", "a.b.c", ""), "spec.egress": manifest("Tenant", "e", "egress: some"),
	}
	all := ""
	for _, text := range mistakes {
		all += text
	}
	err := c.TryApply(all)
	for want := range mistakes {
		if err == nil || !strings.Contains(err.Error(), want) {
			c.T.Errorf("kubectl does not complain of %s: %v", want, err)
		}
	}
	rig.Equal(c.T, "what was accepted", c.Kubectl("get", "tenants,workspaces", "-o", "name"), "tenant.sbx.internal/acme\nworkspace.sbx.internal/acme.api")
}

// shakeHands gives what a node says of a caller, each with the files of a Secret.
func shakeHands(t *testing.T, caller, node map[string][]byte) error {
	config := func(files map[string][]byte) *tls.Config {
		pair, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
		rig.Must(t, err)
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(files["ca.crt"])
		return &tls.Config{
			Certificates: []tls.Certificate{pair}, RootCAs: trusted, ClientCAs: trusted, ServerName: "sbx-node", ClientAuth: tls.RequireAndVerifyClientCert,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		}
	}
	l, err := tls.Listen("tcp", "127.0.0.1:0", config(node))
	rig.Must(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	rig.Must(t, err)
	defer near.Close()
	go tls.Client(near, config(caller)).Handshake() //nolint:errcheck // the node's verdict is what counts
	far, err := l.Accept()
	rig.Must(t, err)
	defer far.Close()
	return far.(*tls.Conn).Handshake()
}

func TestUninstallingLosesNoWork(t *testing.T) {
	rig.Long(t)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 1, Routers: 1})
	h := c.Host()
	h.Sbx("tenant", "create", "acme")
	tenant := h.With("SBX_TOKEN=" + h.Sbx("token", "create", "ci", "--tenant", "acme"))
	sleepers := map[*rig.Host]string{}
	for _, user := range []*rig.Host{h, tenant} {
		user.Sbx("create", "api")
		sleepers[user] = user.Sh("api", "echo unsynced >work; setsid sleep 1000 >/dev/null 2>&1 & echo $!")
	}

	// The pods have lost their rights by the time that they are told to end.
	c.Uninstall()
	c.Routers[0].Stop()
	c.Nodes[0].Stop()
	rig.Equal(t, "the objects", c.Kubectl("get", "tenants,workspaces", "-o", "name"), "tenant.sbx.internal/acme\nworkspace.sbx.internal/acme.api\nworkspace.sbx.internal/api")

	rig.Must(t, c.Helm("install"))
	c.Mend()
	for user, pid := range sleepers {
		user.Expect("api", "cat work; pgrep -x sleep", "unsynced\n"+pid)
	}
}
