package e2b

import (
	"context"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/pkg/api"
)

// A tenant's server has no address of its own. It stands behind a [Front], in the operator's daemon or
// in a router, which finds it by a mark at the start of each ID and token and at the end of each key.

const (
	tenantTagLength = 12
	markLength      = cluster.TagLength + tenantTagLength

	// These are the lengths without a mark.
	plainID, plainToken, plainTemplateID = 32, 40, 20
	plainKey                             = len("e2b_") + plainToken

	// mandateHeader is on each request from a front, and positionHeader gives it the position of each item of a page.
	mandateHeader  = "Sbx-Mandate"
	positionHeader = "Sbx-Position"
)

// A site is one server behind a front, by tags. The zero value is a server that has its own address.
type site struct {
	// Node is empty on a single host.
	Node   string `json:"node,omitempty"`
	Tenant string `json:"tenant"`
}

// tag comes from the seed, so that nobody can try out which tenants there are.
func (k *Keys) tag() string { return k.derive("tag")[:tenantTagLength] }

// ForFront gives one of these keys in the form that a [Front] takes.
func (k *Keys) ForFront(key string) string { return key + k.tag() }

func (at site) mark() string {
	if at.Node == "" && at.Tenant != "" {
		return strings.Repeat("0", cluster.TagLength) + at.Tenant
	}
	return at.Node + at.Tenant
}

// siteOf reads the mark before a text that is otherwise of that length.
func siteOf(text string, plain int) (_ site, marked bool) {
	if len(text) != markLength+plain {
		return site{}, false
	}
	return site{text[:cluster.TagLength], text[cluster.TagLength:markLength]}, true
}

// name gives a workspace's, which on a node is that of a throwaway.
func (at site) name(stem string) string {
	return namePrefix + strings.TrimSuffix(stem+"-"+at.Node, "-")
}

func (s *Server) idOf(w api.Workspace) string { return s.site.mark() + w.ID }

// A mandate is what a front says of a request.
type mandate struct {
	Site site `json:"site"`
	// Seed comes along because a node's copy of it may be late.
	Seed []byte `json:"seed,omitempty"`
	// Key is the name of the key that the front has checked.
	Key string `json:"key,omitempty"`
	// Client is the address that the request came from, and TLS says how.
	Client string `json:"client,omitempty"`
	TLS    bool   `json:"tls,omitempty"`
	// From is what a create is to start from, on a node that has a copy of the build and not its record.
	From *resolved `json:"from,omitempty"`
	// Task is set for the front's own requests.
	Task string `json:"task,omitempty"`
}

const (
	keyTask     = "key"
	lendTask    = "lend"
	prepareTask = "prepare"
	signerTask  = "signer"
	resolveTask = "resolve"
	buildsTask  = "builds"
)

type mandateKey struct{}

func mandateOf(ctx context.Context) (m mandate, fronted bool) {
	m, fronted = ctx.Value(mandateKey{}).(mandate)
	return m, fronted
}

// checkKey gives the name of a call's key, and a context that ends when that does. A front sees to both itself.
func (s *Server) checkKey(c *call) (string, context.Context, error) {
	if m, _ := mandateOf(c.ctx); m.Key != "" {
		return m.Key, context.Background(), nil
	}
	return s.Keys.Check(c.Header.Get(keyHeader))
}

// presentSecrets reads them again on a node, where routers change the files.
func (s *Server) presentSecrets() (*table[secret], error) {
	if s.site.Node == "" {
		return s.secrets, nil
	}
	return openTable[secret](s.Dir.Secrets(), s.Log)
}
