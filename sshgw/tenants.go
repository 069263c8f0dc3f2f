package sshgw

import (
	"cmp"
	"context"
	"net"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// Tenants are further state directories behind one [Listener]. Each has grants of its own, which open only its workspaces.
type Tenants interface {
	Names() ([]string, error)
	// Home is only read.
	Home(tenant string) layout.Home
	// Connect is like that of a [Listener]. It also gives the keys of the gateway that it leads to.
	Connect(ctx context.Context, tenant, workspace string, remote Remote) (net.Conn, api.SSHIdentity, error)
}

// A source is the grants of a tenant, or with no name the listener's own.
type source struct {
	tenant string
	grants *Grants
}

// A destination is what a login leads to.
type destination struct {
	source
	workspace string
	key       api.Key
}

// tenantsGrants keeps what has been read from one login to the next.
type tenantsGrants struct {
	mu sync.Mutex
	of map[string]*Grants
}

// sources begins with the listener's own.
func (l *Listener) sources() []source {
	all := []source{{grants: l.Grants}}
	if l.Tenants == nil {
		return all
	}
	names, err := l.Tenants.Names()
	if err != nil {
		l.Log.Error("tenants cannot log in with ssh", "error", err)
	}
	l.grants.mu.Lock()
	defer l.grants.mu.Unlock()
	present := map[string]*Grants{}
	for _, name := range names {
		if name != "" {
			present[name] = cmp.Or(l.grants.of[name], NewGrants(l.Tenants.Home(name)))
			all = append(all, source{name, present[name]})
		}
	}
	l.grants.of = present
	return all
}

// choose reads a login name as [TENANT.]WORKSPACE. It goes by the grants alone, and
// not by which workspaces exist, so that no tenant can draw a login by making one.
func choose(sources []source, login Login) (destination, error) {
	tenant, workspace, named := strings.Cut(login.User, ".")
	if !named {
		workspace = login.User
	}
	var found []destination
	for _, s := range sources {
		if named && (s.tenant != tenant || tenant == "") {
			continue
		}
		if key, known, _ := s.grants.find(ssh.FingerprintSHA256(login.Key)); known && opens(key, workspace) {
			found = append(found, destination{s, workspace, key})
		}
	}
	switch {
	case len(found) == 0:
		return destination{}, ErrDenied
	case len(found) > 1 && found[0].tenant != "":
		return destination{}, problem.New(problem.Conflict, "your key is granted %.80s by %d tenants", workspace, len(found)).
			Next("say which, with a login name such as %s.%.80s", found[0].tenant, workspace)
	}
	return found[0], nil
}

func (l *Listener) connect(ctx context.Context, to destination, remote Remote) (_ net.Conn, host ssh.PublicKey, owner ssh.Signer, _ error) {
	if to.tenant == "" {
		conn, err := l.Connect(ctx, to.workspace, remote)
		return conn, l.Identity.Host.PublicKey(), l.Identity.Owner, err
	}
	conn, identity, err := l.Tenants.Connect(ctx, to.tenant, to.workspace, remote)
	if err != nil {
		return nil, nil, nil, err
	}
	if host, _, _, _, err = ssh.ParseAuthorizedKey([]byte(identity.HostKey)); err == nil {
		owner, err = ssh.ParsePrivateKey([]byte(identity.PrivateKey))
	}
	if err != nil {
		conn.Close()
		return nil, nil, nil, problem.New(problem.Conflict, "the tenant's own SSH keys are damaged: %w", err).Next("tell the operator")
	}
	return conn, host, owner, nil
}
