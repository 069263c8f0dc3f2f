// Package egress is the one way out of a workspace. Every destination that a
// guest chooses is judged here, and every byte to or from one is counted here.
package egress

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// dialTimeout bounds the wait for a server that does not answer.
const dialTimeout = 30 * time.Second

// A Host is all that a [Gate] asks of the machine.
type Host struct {
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	// Owns reports whether a packet for addr would be delivered to the host.
	Owns func(addr netip.Addr) (bool, error)
	// Listens reports whether the host has a TCP server on port, at any address.
	Listens func(port uint16) (bool, error)
}

// A Target is where a guest wants to go.
type Target struct {
	Network string // "tcp" or "udp"
	Host    string // a name or an address
	Port    uint16
}

func (t Target) String() string { return net.JoinHostPort(t.Host, fmt.Sprint(t.Port)) }

// A DeniedError is the gate's refusal.
type DeniedError struct {
	Target Target
	// Reason completes "it is ...".
	Reason string
}

func (e *DeniedError) Error() string {
	return fmt.Sprintf("a workspace may not reach %q: it is %s", e.Target, e.Reason)
}

// A Gate judges and opens one workspace's connections.
type Gate struct {
	host    Host
	log     *slog.Logger
	logRate *rate.Limiter // a guest must not be able to fill the log
	traffic atomic.Uint64
	silent  silentNames
}

// New returns a gate to the outside of host.
func New(host Host, log *slog.Logger) *Gate {
	return &Gate{host: host, log: log, logRate: rate.NewLimiter(rate.Every(10*time.Second), 20)}
}

// Traffic is the number of bytes that have crossed the gate, either way.
func (g *Gate) Traffic() uint64 { return g.traffic.Load() }

// Dial connects to t. It dials the very addresses that it judged, so a name
// cannot change its meaning in between.
func (g *Gate) Dial(ctx context.Context, t Target) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := g.admit(ctx, t, g.host.Lookup)
	if err != nil {
		return nil, err
	}
	for i, addr := range addrs {
		// Each address gets its share of the time that is left.
		deadline, _ := ctx.Deadline()
		attempt, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(addrs)-i))
		var conn *Conn
		conn, err = g.open(attempt, t.Network, netip.AddrPortFrom(addr, t.Port).String())
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// admit resolves t and gives its addresses, IPv4 first, if all may be reached.
// Every rule is applied from here.
func (g *Gate) admit(ctx context.Context, t Target, lookup func(context.Context, string) ([]netip.Addr, error)) ([]netip.Addr, error) {
	var addrs []netip.Addr
	if addr, err := netip.ParseAddr(t.Host); err == nil {
		addrs = []netip.Addr{addr}
	} else if reason := forbiddenName(t.Host); reason != "" {
		return nil, g.deny(t, reason)
	} else if addrs, err = lookup(ctx, t.Host); err != nil || len(addrs) == 0 {
		return nil, &unresolvedError{t.Host}
	}

	var v4, v6 []netip.Addr
	for _, addr := range addrs {
		if reason := g.forbidden(addr); reason != "" {
			return nil, g.deny(t, reason)
		}
		if addr = addr.Unmap(); addr.Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	return slices.Concat(v4, v6), nil
}

func (g *Gate) forbidden(addr netip.Addr) string {
	if addr.Zone() == "" {
		addr = plain(addr)
	}
	if reason := forbiddenAddr(addr); reason != "" {
		return reason
	}
	switch own, err := g.host.Owns(addr); {
	case err != nil:
		return fmt.Sprintf("not known to be outside the host (%v)", err)
	case own:
		return "the host itself"
	}
	return ""
}

func (g *Gate) deny(t Target, reason string) error {
	if g.logRate.Allow() {
		g.log.Info("connection denied", "network", t.Network, "to", fmt.Sprintf("%.300s", t), "reason", reason)
	}
	return &DeniedError{t, reason}
}

func (g *Gate) open(ctx context.Context, network, address string) (*Conn, error) {
	conn, err := g.host.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, traffic: &g.traffic}, nil
}

type unresolvedError struct{ name string }

func (e *unresolvedError) Error() string { return fmt.Sprintf("the host cannot resolve %q", e.name) }
