package clusterrig

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"os/exec"
	"strings"

	"sbx/e2e/internal/rig"
	"sbx/pkg/client"
)

// The ports of the chart's containers.
const (
	RouterPort = 7443
	NodePort   = 7444
	ProbePort  = 7445
	SSHPort    = 2222
)

// Host gives the CLI, set to reach the Service with the operator's first token.
func (c *Cluster) Host() *rig.Host { return c.hostAt(c.Address) }

// Via is Host through one router.
func (c *Cluster) Via(router *Pod) *rig.Host { return c.hostAt(router.Address) }

func (c *Cluster) hostAt(address string) *rig.Host {
	return rig.New(c.T, "SBX_HOST="+URL(address), "SBX_TOKEN="+c.Token, "SBX_CA="+c.CA)
}

// URL gives the API's address at a router or the Service.
func URL(address string) string { return fmt.Sprintf("https://%s:%d", address, RouterPort) }

// TLS trusts the routers.
func (c *Cluster) TLS() *tls.Config { return trusting(c.router.files["tls"]["tls.crt"]) }

// Client is the Go client for what Host reaches.
func (c *Cluster) Client() *client.Client { return c.ClientAt(c.Address, c.Token) }

// ClientAt is Client for any router and token.
func (c *Cluster) ClientAt(address, token string) *client.Client {
	c.T.Helper()
	api, err := client.New(client.Options{Host: URL(address), Token: token, TLS: c.TLS()})
	rig.Must(c.T, err)
	return api
}

// PeerTLS is what a router dials a node's [NodePort] with.
func (c *Cluster) PeerTLS() *tls.Config {
	c.T.Helper()
	files := c.router.files["peer"]
	pair, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
	rig.Must(c.T, err)
	config := trusting(files["ca.crt"])
	config.Certificates, config.ServerName = []tls.Certificate{pair}, "sbx-node"
	return config
}

// KubectlCommand prepares kubectl, as the administrator, in the namespace of the objects.
func (c *Cluster) KubectlCommand(args ...string) *exec.Cmd {
	return c.tool("kubectl", append([]string{"--namespace", c.Objects}, args...)...)
}

// Kubectl runs a command that must succeed, and gives its stdout without the last line end.
func (c *Cluster) Kubectl(args ...string) string {
	c.T.Helper()
	out, err := output(c.KubectlCommand(args...))
	rig.Must(c.T, err)
	return out
}

// Apply gives kubectl a manifest that it must accept.
func (c *Cluster) Apply(manifest string) {
	c.T.Helper()
	rig.Must(c.T, c.TryApply(manifest))
}

// TryApply gives an error with kubectl's words for a manifest that is refused.
func (c *Cluster) TryApply(manifest string) error {
	cmd := c.KubectlCommand("apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifest)
	_, err := output(cmd)
	return err
}

// Object decodes one of sbx's objects, as in Object("workspaces/NAME", &v). It costs far less than kubectl.
func (c *Cluster) Object(path string, into any) error {
	return c.call("GET", "/apis/sbx.internal/v1/namespaces/"+c.Objects+"/"+path, nil, into)
}

// NodeOf gives the node that has a workspace's object, NAME or TENANT.NAME, or nil if none has.
func (c *Cluster) NodeOf(object string) *Pod {
	c.T.Helper()
	var w struct {
		Spec   struct{ NodeName string }
		Status struct{ Node string }
	}
	rig.Must(c.T, c.Object("workspaces/"+object, &w))
	for _, n := range c.Nodes {
		if n.Name == cmp.Or(w.Status.Node, w.Spec.NodeName) {
			return n
		}
	}
	return nil
}

// Secret gives the data of one in the pods' namespace.
func (c *Cluster) Secret(name string) map[string][]byte {
	c.T.Helper()
	data, err := c.secret(name)
	rig.Must(c.T, err)
	return data
}

// May says whether the API server lets the account of the "router" or the "node" do something.
func (c *Cluster) May(component, verb, group, resource, namespace string) bool {
	c.T.Helper()
	var review struct{ Status struct{ Allowed bool } }
	rig.Must(c.T, c.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", object{"spec": object{
		"user":               "system:serviceaccount:" + c.Namespace + ":sbx-" + component,
		"resourceAttributes": object{"verb": verb, "group": group, "resource": resource, "namespace": namespace},
	}}, &review))
	return review.Status.Allowed
}

// Helm runs `helm install` or `helm upgrade` with the release's values and more. Pods follow when they next start.
func (c *Cluster) Helm(verb string, set ...string) error { return c.apply(verb, set...) }

// Uninstall runs `helm uninstall`, and leaves the pods to the test.
func (c *Cluster) Uninstall() {
	c.T.Helper()
	c.uninstalled = true
	_, err := output(c.tool("helm", "uninstall", "sbx", "--namespace", c.Namespace))
	rig.Must(c.T, err)
}
