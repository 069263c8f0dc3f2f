// Package intercept joins a guest's connections to their servers, with the
// names that the guest states checked on the way. TLS to the host of a secret
// it ends itself, to put the secret into the requests.
package intercept

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"sbx/internal/state/netpolicy"
	"sbx/internal/sys/splice"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/sniff"
)

// helloWait is how long a server that speaks first is held up, on a port for
// which there is a secret, in case the guest is about to name that secret's host.
const helloWait = time.Second

// A Secret is a value that stands behind a placeholder, for some hosts.
type Secret struct {
	Name, Placeholder string
	Hosts             netpolicy.Rules
	Value             func() (string, error)
	// Header, if set, gets the value whether or not the guest has sent it.
	Header string
}

// Secrets are a workspace's, with the authority that its guest trusts for their hosts.
type Secrets struct {
	List      []Secret
	Authority *tls.Certificate
}

func (s *Secrets) at(host string, port uint16) []Secret {
	return slices.DeleteFunc(slices.Clone(s.List), func(secret Secret) bool { return !secret.Hosts.HasHost(host, port) })
}

func (s *Secrets) anyOn(port uint16) bool {
	return slices.ContainsFunc(s.List, func(secret Secret) bool {
		return slices.ContainsFunc(secret.Hosts, func(r netpolicy.Rule) bool { return r.Covers(port) })
	})
}

// A Joiner serves one workspace.
type Joiner struct {
	secrets atomic.Pointer[Secrets]
	roots   func() *x509.CertPool
	audit   func(api.AuditEvent)
}

// New returns a joiner that verifies servers against roots.
func New(secrets Secrets, roots func() *x509.CertPool, audit func(api.AuditEvent)) *Joiner {
	j := &Joiner{roots: roots, audit: audit}
	j.SetSecrets(secrets)
	return j
}

// SetSecrets applies from the next request on, also on connections that are open.
func (j *Joiner) SetSecrets(secrets Secrets) { j.secrets.Store(&secrets) }

// A Dialer opens a further connection, by the way that the first one took.
type Dialer func(context.Context, egress.Target) (net.Conn, *egress.Flow, error)

// again reaches the same destination, and is judged with the same claim.
func (dial Dialer) again(ctx context.Context, destination egress.Target, claim sniff.Claim) (net.Conn, error) {
	conn, flow, err := dial(ctx, destination)
	if err != nil {
		return nil, err
	}
	if err := flow.Check(ctx, claim); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Join carries a flow until it ends. The caller closes both connections.
func (j *Joiner) Join(ctx context.Context, guest, server splice.NetConn, flow *egress.Flow, dial Dialer) {
	var claim sniff.Claim
	checked := sniff.NewReader(guest, func(c sniff.Claim) error {
		claim = c
		return flow.Check(ctx, c)
	})
	guest = splice.ReadingFrom(guest, checked)

	t, names := flow.Destination()
	if secrets := j.secrets.Load(); secrets.anyOn(t.Port) {
		if !slices.ContainsFunc(append(slices.Clip(names), t.Host), func(name string) bool { return len(secrets.at(name, t.Port)) > 0 }) {
			_ = guest.SetReadDeadline(time.Now().Add(helloWait))
		}
		stop := context.AfterFunc(ctx, guest.Reset)
		err := checked.Await()
		_ = guest.SetReadDeadline(time.Time{})
		hello := err == nil && checked.Fill() == nil && claim.Protocol == sniff.TLS
		stop()
		named := t
		if named.Host = cmp.Or(claim.Name, t.Host); hello && len(secrets.at(named.Host, t.Port)) > 0 {
			j.intercept(ctx, guest, server, named, secrets.Authority, func(ctx context.Context) (net.Conn, error) { return dial.again(ctx, t, claim) })
			return
		}
	}
	splice.Join(ctx, guest, server)
}
