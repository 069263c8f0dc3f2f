package egress

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"sbx/pkg/api"
	"sbx/pkg/network/internal/sniff"
)

// maxVisits bounds what the guest's own limit does not: the connections that
// the host opens for the streams of HTTP/2, and UDP flows.
const maxVisits = 512

// A Visit is a guest's stay at one target. It is judged again whenever more is
// known of it or the policy changes, and ends the moment that it is denied.
type Visit struct {
	gate *Gate

	mu     sync.Mutex
	facts  facts
	name   string // under which it was last allowed
	logged string
	denial error
	onDeny func()
}

func (g *Gate) begin(ctx context.Context, f facts) (*Visit, error) {
	v := &Visit{gate: g, facts: f}
	g.mu.Lock()
	full := len(g.visits) >= g.MaxConnections()+maxVisits
	if !full {
		g.visits[v] = struct{}{}
	}
	g.mu.Unlock()
	if full {
		return nil, g.Deny(f.Target, OverLimit)
	}
	return v, v.review(ctx, func(*facts) {})
}

// review judges the visit with what learn adds to its facts.
func (v *Visit) review(ctx context.Context, learn func(*facts)) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.denial != nil {
		return v.denial
	}
	learn(&v.facts)
	var reason string
	if v.name, reason = v.gate.rules.Load().judge(ctx, &v.facts); reason == "" {
		return nil
	}
	t, address := v.describe()
	v.denial = v.gate.deny(t, address, reason)
	if v.onDeny != nil {
		v.onDeny()
	}
	v.End()
	return v.denial
}

// describe gives the target by its best name, and its address if that differs.
func (v *Visit) describe() (t Target, address string) {
	if t = v.facts.Target; v.name != "" {
		t.Host = v.name
	}
	if len(v.facts.addrs) > 0 && !v.facts.toHost() && v.facts.addrs[0].String() != t.Host {
		address = v.facts.addrs[0].String()
	}
	return t, address
}

// record logs the visit as allowed, unless it has been under its present name.
func (v *Visit) record() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if t, address := v.describe(); t.Host != v.logged {
		v.logged = t.Host
		v.gate.audit(api.AuditEvent{Kind: api.AuditAllowed, Protocol: t.Network, Target: t.String(), Address: address})
	}
}

// addresses gives where to dial, IPv4 first.
func (v *Visit) addresses() []netip.Addr {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.facts.toHost() {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	var addrs []netip.Addr
	for _, addr := range v.facts.addrs {
		addrs = append(addrs, addr.Unmap())
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs
}

// Check judges what the guest says of the server that it wants.
func (v *Visit) Check(ctx context.Context, claim sniff.Claim) error {
	err := v.review(ctx, func(f *facts) { f.claim = &claim })
	if err == nil {
		v.record()
	}
	return err
}

// Destination gives the target, and the names under which the guest knows it.
func (v *Visit) Destination() (Target, []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.facts.Target, v.facts.names
}

// OnDeny sets what ends the visit if it is denied, or already has been.
func (v *Visit) OnDeny(end func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.onDeny = end; v.denial != nil {
		end()
	}
}

// Adopt makes a connection and the visit end with each other.
func (v *Visit) Adopt(c *Conn) {
	c.visit = v
	v.OnDeny(c.Reset)
}

// End forgets the visit. It may be called again.
func (v *Visit) End() {
	v.gate.mu.Lock()
	defer v.gate.mu.Unlock()
	delete(v.gate.visits, v)
}
