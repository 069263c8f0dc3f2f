package egress

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"sbx/pkg/api"
	"sbx/pkg/network/internal/sniff"
)

// maxFlows bounds what the guest's own limit does not: the connections that
// the host opens for the streams of HTTP/2, and UDP flows.
const maxFlows = 512

// A Flow is a guest's traffic with one target. It is judged again whenever more is
// known of it or the policy changes, and ends the moment that it is denied.
type Flow struct {
	gate *Gate

	mu     sync.Mutex
	facts  facts
	name   string // under which it was last allowed
	logged string
	denial error
	onDeny func()
}

func (g *Gate) begin(ctx context.Context, f facts) (*Flow, error) {
	fl := &Flow{gate: g, facts: f}
	g.mu.Lock()
	full := len(g.flows) >= g.MaxConnections()+maxFlows
	if !full {
		g.flows[fl] = struct{}{}
	}
	g.mu.Unlock()
	if full {
		return nil, g.Deny(f.Target, OverLimit)
	}
	return fl, fl.review(ctx, func(*facts) {})
}

// review judges the flow with what learn adds to its facts.
func (fl *Flow) review(ctx context.Context, learn func(*facts)) error {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if fl.denial != nil {
		return fl.denial
	}
	learn(&fl.facts)
	var reason string
	if fl.name, reason = fl.gate.rules.Load().judgeAll(ctx, &fl.facts); reason == "" {
		return nil
	}
	t, address := fl.describe()
	fl.denial = fl.gate.deny(t, address, reason)
	if fl.onDeny != nil {
		fl.onDeny()
	}
	fl.End()
	return fl.denial
}

// describe gives the target by its best name, and its address if that differs.
func (fl *Flow) describe() (t Target, address string) {
	if t = fl.facts.Target; fl.name != "" {
		t.Host = fl.name
	}
	if len(fl.facts.addrs) > 0 && !fl.facts.toHost() && fl.facts.addrs[0].String() != t.Host {
		address = fl.facts.addrs[0].String()
	}
	return t, address
}

// record logs the flow as allowed, unless it has been under its present name.
func (fl *Flow) record() {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if t, address := fl.describe(); t.Host != fl.logged {
		fl.logged = t.Host
		fl.gate.audit(api.AuditEvent{Kind: api.AuditAllowed, Protocol: t.Network, Target: t.String(), Address: address})
	}
}

// addresses gives where to dial, IPv4 first.
func (fl *Flow) addresses() []netip.Addr {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if fl.facts.toHost() {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	var addrs []netip.Addr
	for _, addr := range fl.facts.addrs {
		addrs = append(addrs, addr.Unmap())
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs
}

// Check judges what the guest says of the server that it wants.
func (fl *Flow) Check(ctx context.Context, claim sniff.Claim) error {
	err := fl.review(ctx, func(f *facts) { f.claim = &claim })
	if err == nil {
		fl.record()
	}
	return err
}

// Destination gives the target, and the names under which the guest knows it.
func (fl *Flow) Destination() (Target, []string) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	return fl.facts.Target, fl.facts.names
}

// OnDeny sets what ends the flow if it is denied, or already has been.
func (fl *Flow) OnDeny(end func()) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if fl.onDeny = end; fl.denial != nil {
		end()
	}
}

// Adopt makes a connection and the flow end with each other.
func (fl *Flow) Adopt(c *Conn) {
	c.flow = fl
	fl.OnDeny(c.Reset)
}

// End forgets the flow. It may be called again.
func (fl *Flow) End() {
	fl.gate.mu.Lock()
	defer fl.gate.mu.Unlock()
	delete(fl.gate.flows, fl)
}
