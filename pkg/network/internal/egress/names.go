package egress

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sbx/internal/state/netpolicy"
)

const (
	// ruleMemory is how long the addresses of a rule's name are taken for granted.
	ruleMemory = 30 * time.Second
	maxLookups = 16

	// Programs keep an answer for longer than it is meant to live, so the gate
	// does too: for one to two of these periods.
	learnedMemory   = time.Hour
	maxLearnedAddrs = 8192
	maxLearnedNames = 16
)

// rules is a policy in force.
type rules struct {
	netpolicy.Policy
	ceiling  *rules // nil without one
	host     Host
	up, down *rate.Limiter // nil without a limit

	mu       sync.Mutex
	resolved map[string]*resolution // for the names in the policy alone
	lookups  chan struct{}
}

type resolution struct {
	addrs   []netip.Addr
	at      time.Time     // zero before the first answer
	pending chan struct{} // closed when the lookup under way has ended
}

func newRules(p netpolicy.Policy, host Host) *rules {
	var ceiling *rules
	if p = underCeiling(p); p.Ceiling != nil {
		ceiling = newRules(*p.Ceiling, host)
	}
	return &rules{
		Policy: p, ceiling: ceiling, host: host, up: newLimiter(p.BandwidthBytes), down: newLimiter(p.BandwidthBytes),
		resolved: map[string]*resolution{}, lookups: make(chan struct{}, maxLookups),
	}
}

// namesAt gives the names on a list that resolve to an address of the flow.
// They are the user's words, so looking them up carries nothing of the guest's.
func (r *rules) namesAt(ctx context.Context, list netpolicy.Rules, f *facts) (names []string) {
	var waits []chan struct{}
	r.mu.Lock()
	for _, rule := range list {
		if rule.Name != "" && !rule.Wildcard && rule.Covers(f.Port) {
			names = append(names, rule.Name)
			// UDP is judged on the link's reader, so it makes do with an old answer.
			if known := r.refresh(rule.Name); known.pending != nil && (f.Network == "tcp" || known.at.IsZero()) {
				waits = append(waits, known.pending)
			}
		}
	}
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 2*briefLookupTimeout)
	defer cancel()
	for _, done := range waits {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(names, func(name string) bool { return !overlap(r.resolved[name].addrs, f.addrs) })
}

// refresh starts a lookup if one is due. The caller holds r.mu.
func (r *rules) refresh(name string) *resolution {
	known := r.resolved[name]
	if known == nil {
		known = &resolution{}
		r.resolved[name] = known
	}
	if known.pending != nil || time.Since(known.at) < ruleMemory {
		return known
	}
	known.pending = make(chan struct{})
	go func() {
		r.lookups <- struct{}{}
		addrs := r.lookup(context.Background(), name)
		<-r.lookups
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(addrs) > 0 { // a resolver that fails must not lift a denial
			known.addrs = addrs
		}
		close(known.pending)
		known.at, known.pending = time.Now(), nil
	}()
	return known
}

func (r *rules) lookup(ctx context.Context, name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, briefLookupTimeout)
	defer cancel()
	addrs, _ := r.host.Lookup(ctx, name)
	return addrs
}

// leadsTo looks up a name that the policy allows.
func (r *rules) leadsTo(ctx context.Context, name string, addrs []netip.Addr) bool {
	return len(addrs) > 0 && overlap(r.lookup(ctx, name), addrs)
}

func overlap(a, b []netip.Addr) bool {
	return slices.ContainsFunc(a, func(x netip.Addr) bool {
		return slices.ContainsFunc(b, func(y netip.Addr) bool { return plain(x) == plain(y) })
	})
}

// learnedNames remembers which names the guest was given each address for.
type learnedNames struct {
	mu            sync.Mutex
	recent, older map[netip.Addr][]string
	since         time.Time
}

// Learn notes an answer that the guest is about to get for a folded name.
func (g *Gate) Learn(name string, addr netip.Addr) {
	l := &g.learned
	l.mu.Lock()
	defer l.mu.Unlock()
	l.age()
	names := slices.DeleteFunc(l.known(addr), func(other string) bool { return other == name })
	l.recent[addr] = slices.Insert(names[:min(len(names), maxLearnedNames-1)], 0, name)
}

func (l *learnedNames) at(addr netip.Addr) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.age()
	return l.known(addr)
}

func (l *learnedNames) known(addr netip.Addr) []string {
	if names, found := l.recent[addr]; found {
		return slices.Clone(names)
	}
	return slices.Clone(l.older[addr])
}

func (l *learnedNames) age() {
	if time.Since(l.since) > 2*learnedMemory {
		l.recent = nil
	}
	if time.Since(l.since) > learnedMemory || len(l.recent) >= maxLearnedAddrs {
		l.older, l.recent, l.since = l.recent, map[netip.Addr][]string{}, time.Now()
	}
}
