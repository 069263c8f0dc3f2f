package egress

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

const (
	// Behind a proxy the resolver may never answer for outside names. It gets
	// this long, and is then not asked for the same name for a while.
	briefLookupTimeout = 2 * time.Second
	silenceMemory      = 5 * time.Minute
	maxSilentNames     = 256
)

// Entrust judges a target that the host's proxy, at the named host, is to reach.
// It gives the flow, which the caller ends, and the target to ask the proxy for.
//
// Proxies filter by name and may be alone in resolving it, so the name is
// passed on. But the proxy could then get an answer that the gate did not see,
// one that leads back to the host. Where the proxy could reach a server of the
// host on that port, it is therefore given the judged address, and without one
// the target is denied.
func (g *Gate) Entrust(ctx context.Context, t Target, proxy string) (*Flow, Target, error) {
	v, err := g.admit(ctx, t, true)
	if err != nil {
		return nil, Target{}, err
	}
	if g.mayLeadHome(ctx, t, proxy) {
		addrs := v.addresses()
		if len(addrs) == 0 {
			v.End()
			return nil, Target{}, g.Deny(t, "a name that only the proxy resolves, with a port on which the host itself listens")
		}
		t.Host = addrs[0].String()
	}
	v.record()
	return v, t, nil
}

func (g *Gate) mayLeadHome(ctx context.Context, t Target, proxy string) bool {
	// Under a ceiling, it is not the workspace's user who may vouch for the host.
	r := g.rules.Load()
	r = cmp.Or(r.ceiling, r)
	// The user has opened that very port, or chose the name, whose answers are then not the guest's to give.
	chosen := func(rule netpolicy.Rule) bool { return !rule.Wildcard && rule.Names(netpolicy.Fold(t.Host)) }
	if slices.Contains(r.HostPorts, t.Port) || r.Mode == api.EgressAllow && slices.ContainsFunc(r.Allow, chosen) {
		return false
	}
	listens := func(loopback bool) bool {
		found, err := g.host.Listens(t.Port, loopback)
		return found || err != nil
	}
	return listens(true) && (listens(false) || g.mayBeHere(ctx, proxy))
}

func (g *Gate) mayBeHere(ctx context.Context, host string) bool {
	addr, err := netip.ParseAddr(host)
	addrs := []netip.Addr{addr}
	if err != nil {
		addrs, _ = g.lookupBriefly(ctx, host)
	}
	return len(addrs) == 0 || slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return g.rules.Load().forbidden(addr) != "" })
}

// IsHost reports whether t is an opened port of the host, which no proxy could reach.
func IsHost(t Target) bool {
	t.Host = netpolicy.Fold(t.Host)
	return (&facts{Target: t}).toHost()
}

// DialProxy connects to a proxy that the host's settings name. That is not the
// guest's choice, so it may be on the host.
func (g *Gate) DialProxy(ctx context.Context, address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := g.host.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return g.newConn(conn), nil
}

func (g *Gate) lookupBriefly(ctx context.Context, name string) ([]netip.Addr, error) {
	if g.silent.has(name) {
		return nil, context.DeadlineExceeded
	}
	brief, cancel := context.WithTimeout(ctx, briefLookupTimeout)
	defer cancel()
	addrs, err := g.host.Lookup(brief, name)
	if err != nil && brief.Err() != nil && ctx.Err() == nil {
		g.silent.add(name)
	}
	return addrs, err
}

type silentNames struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (s *silentNames) has(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, found := s.since[name]
	return found && time.Since(since) < silenceMemory
}

func (s *silentNames) add(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since == nil || len(s.since) >= maxSilentNames {
		s.since = map[string]time.Time{}
	}
	s.since[name] = time.Now()
}
