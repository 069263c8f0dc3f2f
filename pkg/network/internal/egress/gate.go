// Package egress is the one way out of a workspace. Every destination that a
// guest chooses is judged here, and every byte to or from one is counted here.
package egress

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

// dialTimeout bounds the wait for a server that does not answer.
const dialTimeout = 30 * time.Second

// A Host is all that a [Gate] asks of the machine.
type Host struct {
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	// Owns reports whether a packet for addr would be delivered to the host.
	Owns func(addr netip.Addr) (bool, error)
	// Listens reports whether the host has a TCP server on port. One that is
	// bound to loopback counts only if that is asked for.
	Listens func(port uint16, loopback bool) (bool, error)
}

// A Target is where a guest wants to go.
type Target struct {
	Network string // "tcp", "udp", or "dns" with no port
	Host    string // a name or an address
	Port    uint16
}

func (t Target) String() string {
	if t.Port == 0 {
		return t.Host
	}
	return net.JoinHostPort(t.Host, fmt.Sprint(t.Port))
}

// A DeniedError is the gate's refusal.
type DeniedError struct {
	Target Target
	// Reason completes "it is ...".
	Reason string
}

func (e *DeniedError) Error() string {
	return fmt.Sprintf("a workspace may not reach %q: it is %s", e.Target, e.Reason)
}

// Unwrap gives the denial its next step, which only the user of the host can take.
func (e *DeniedError) Unwrap() error {
	if isByCeiling(e.Reason) {
		return problem.New(problem.Forbidden, "%s", e.Reason).Next("`sbx egress NAME` shows the ceiling, which only the operator can raise")
	}
	next := "`sbx egress NAME` shows the policy"
	switch e.Reason {
	case notAllowed, noEgress:
		next = "`sbx egress NAME --allow HOST:PORT` allows it"
	case denied:
		next = "`sbx egress NAME --remove ENTRY` takes an entry off the list"
	case OverLimit:
		next = "`sbx egress NAME --max-connections N` raises the limit"
	case theHost, closedPort:
		next = "`sbx egress NAME --host-port PORT` opens a port as " + netpolicy.HostName
	}
	return problem.New(problem.Forbidden, "%s", e.Reason).Next("on the host, %s", next)
}

func (*DeniedError) HTTPStatus() int { return http.StatusForbidden }

// A Gate judges and opens one workspace's connections.
type Gate struct {
	host    Host
	audit   func(api.AuditEvent)
	rules   atomic.Pointer[rules]
	traffic atomic.Uint64
	sent    atomic.Int64
	sending chan struct{}
	silent  silentNames
	learned learnedNames

	mu    sync.Mutex
	flows map[*Flow]struct{}
}

// New returns a gate to the outside of host, which tells audit of each verdict.
func New(host Host, policy netpolicy.Policy, audit func(api.AuditEvent)) *Gate {
	g := &Gate{host: host, audit: audit, sending: make(chan struct{}, 1), flows: map[*Flow]struct{}{}}
	g.rules.Store(newRules(policy, host))
	return g
}

// SetPolicy replaces the policy, and has ended what that does not allow when it returns.
func (g *Gate) SetPolicy(ctx context.Context, policy netpolicy.Policy) {
	// A flow is listed before it is first judged, so none can miss both the policy and this.
	g.rules.Store(newRules(policy, g.host))
	g.mu.Lock()
	open := slices.Collect(maps.Keys(g.flows))
	g.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(64)
	for _, v := range open {
		group.Go(func() error { return v.review(ctx, func(*facts) {}) })
	}
	_ = group.Wait() // a flow that is denied has ended itself
}

// MaxConnections is the policy's limit on the guest's TCP connections.
func (g *Gate) MaxConnections() int { return g.rules.Load().MaxConnections }

// Traffic is the number of bytes that have crossed the gate, either way.
func (g *Gate) Traffic() uint64 { return g.traffic.Load() }

// Sent is the part of Traffic that went out, and a channel that has a value once it may have grown.
func (g *Gate) Sent() (bytes int64, more <-chan struct{}) { return g.sent.Load(), g.sending }

// Dial connects to t. It dials the very addresses that it judged, so a name
// cannot change its meaning in between.
func (g *Gate) Dial(ctx context.Context, t Target) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	v, err := g.admit(ctx, t, false)
	if err != nil {
		return nil, err
	}
	v.record()
	addrs := v.addresses()
	for i, addr := range addrs {
		// Each address gets its share of the time that is left.
		deadline, _ := ctx.Deadline()
		attempt, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(addrs)-i))
		conn, dialErr := g.host.Dial(attempt, t.Network, netip.AddrPortFrom(addr, t.Port).String())
		cancel()
		if dialErr == nil {
			c := g.newConn(conn)
			v.Adopt(c)
			return c, nil
		}
		if i == 0 {
			err = dialErr
		}
	}
	v.End()
	return nil, err
}

// admit begins a flow to t, if the policy allows it. A name is judged before
// it is looked up, and its addresses after.
func (g *Gate) admit(ctx context.Context, t Target, proxied bool) (*Flow, error) {
	f := facts{Target: t}
	addr, notAddr := netip.ParseAddr(t.Host)
	if notAddr != nil {
		f.Host, f.byName = netpolicy.Fold(t.Host), true
		f.names = []string{f.Host}
	} else {
		f.addrs, f.names = []netip.Addr{addr}, g.learned.at(addr)
	}
	v, err := g.begin(ctx, f)
	if err != nil || notAddr == nil || f.toHost() {
		return v, err
	}

	lookup := g.host.Lookup
	if proxied {
		lookup = g.lookupBriefly
	}
	addrs, _ := lookup(ctx, t.Host)
	if len(addrs) == 0 && !proxied {
		v.End()
		return nil, problem.New(problem.Unavailable, "the host cannot resolve %q", t.Host).Next("check the name, and that it resolves on the host")
	}
	return v, v.review(ctx, func(f *facts) { f.addrs, f.unresolved = addrs, len(addrs) == 0 })
}

// Deny records a refusal, and gives it as an error.
func (g *Gate) Deny(t Target, reason string) error {
	return g.deny(t, "", reason)
}

func (g *Gate) deny(t Target, address, reason string) error {
	g.audit(api.AuditEvent{Kind: api.AuditDenied, Protocol: t.Network, Target: t.String(), Address: address, Detail: reason})
	return &DeniedError{t, reason}
}
