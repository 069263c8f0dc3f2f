// Package visitors tries the ways into tenants' workspaces that are not sbx's own API: SSH on TCP,
// previews and E2B's SDK. The same cases run on one host and through routers.
package visitors

import (
	"crypto/tls"
	"strings"

	"sbx/e2e/internal/rig"
)

// A Server is a host or a cluster, with the tenants acme and bolt.
type Server struct {
	// Operator may manage tenants, tokens and keys.
	Operator *rig.Host
	// API and SSH have an address for each router, or the host's.
	API, SSH []string
	// TLS is nil where the API has none.
	TLS *tls.Config
	// Domain is that below which previews have their names.
	Domain string
}

// Open makes the tenants, and removes them when the test ends.
func Open(s Server) Server {
	for _, name := range []string{"acme", "bolt"} {
		s.Operator.Sbx("tenant", "create", name, "--max-workspaces", "8")
		s.Operator.T.Cleanup(func() { s.Operator.Sbx("tenant", "rm", "--force", "--ignore-missing", name) })
	}
	return s
}

// In gives the operator acting in a tenant.
func (s Server) In(tenant string) *rig.Host { return s.Operator.With("SBX_TENANT=" + tenant) }

func (s Server) bearer(name string, scope ...string) *rig.Host {
	return s.Operator.With("SBX_HOST="+s.API[0], "SBX_TOKEN="+s.Operator.Sbx(append([]string{"token", "create", name}, scope...)...))
}

// Namesakes gives each tenant a workspace named api, whose file owner says whose it is. "" is the operator.
func (s Server) Namesakes(tenants ...string) {
	for _, tenant := range tenants {
		s.In(tenant).Sbx("create", "api", "--label", "team=web")
		s.In(tenant).Sh("api", "echo of-"+tenant+" >~/owner")
	}
}

// Briefly logs in to acme's api at each address, and opens a preview as far as the guest.
func (s Server) Briefly() {
	h := s.Operator
	s.MakeKeys("ada")
	h.Sbx("key", "add", "ada.pub", "--tenant", "acme")
	for n, address := range s.SSH {
		rig.Equal(h.T, "the login at "+address, h.Output(s.Login(n, "ada", "api", "cat ~/owner")), "of-acme")
	}
	if got := s.curl(s.bearer("ada", "--tenant", "acme").Sbx("url", "api", "7999")); !strings.Contains(got, "sbx ports api") {
		h.T.Errorf("a closed port gave %q", got)
	}
}
