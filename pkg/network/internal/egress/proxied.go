package egress

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"
)

const (
	// Behind a proxy the resolver may never answer for outside names. It gets
	// this long, and is then not asked for the same name for a while.
	lookupPatience = 2 * time.Second
	silenceMemory  = 5 * time.Minute
	maxSilentNames = 256
)

// Entrust judges a target that the host's proxy is to reach, and gives the
// target to ask the proxy for.
//
// Proxies filter by name and may be alone in resolving it, so the name is
// passed on. But the proxy could then get an answer that the gate did not see,
// one that leads back to the host. Where the host has a server on that port,
// the proxy is therefore given the judged address, and without one the target
// is denied. The web's two ports are exempt, or a web server on the host would
// cut off its workspaces altogether.
func (g *Gate) Entrust(ctx context.Context, t Target) (Target, error) {
	addrs, err := g.admit(ctx, t, g.lookupBriefly)
	if _, unresolved := errors.AsType[*unresolvedError](err); err != nil && !unresolved {
		return Target{}, err
	}
	if t.Port == 80 || t.Port == 443 {
		return t, nil
	}
	if listens, err := g.host.Listens(t.Port); err == nil && !listens {
		return t, nil
	}
	if len(addrs) == 0 {
		return Target{}, g.deny(t, "a name that only the proxy resolves, with a port on which the host itself listens")
	}
	t.Host = addrs[0].String()
	return t, nil
}

// DialProxy connects to a proxy that the host's settings name. That is not the
// guest's choice, so it may be on the host.
func (g *Gate) DialProxy(ctx context.Context, address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return g.open(ctx, "tcp", address)
}

func (g *Gate) lookupBriefly(ctx context.Context, name string) ([]netip.Addr, error) {
	if g.silent.has(name) {
		return nil, context.DeadlineExceeded
	}
	brief, cancel := context.WithTimeout(ctx, lookupPatience)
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
