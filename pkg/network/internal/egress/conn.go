package egress

import (
	"context"
	"net"

	"golang.org/x/time/rate"
)

// A Conn is a connection through the gate.
type Conn struct {
	net.Conn
	gate *Gate
	flow *Flow // nil for one to the host's proxy that serves many
	// service marks one that is no traffic, and toGuest one whose peer is the guest.
	service, toGuest bool

	open   context.Context
	closed context.CancelFunc
}

func (g *Gate) newConn(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, gate: g}
	c.open, c.closed = context.WithCancel(context.Background())
	return c
}

// PaceGuest holds a guest's connection to a service of the gateway to the limit on bandwidth.
func (g *Gate) PaceGuest(guest net.Conn) *Conn {
	c := g.newConn(guest)
	c.service, c.toGuest = true, true
	return c
}

// DialResolver is for the host's own resolvers, which the guest does not choose. Only the limit on bandwidth applies.
func (g *Gate) DialResolver(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := g.host.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c := g.newConn(conn)
	c.service = true
	return c, nil
}

func (c *Conn) limiters() (reading, writing *rate.Limiter) {
	r := c.gate.rules.Load()
	if c.toGuest {
		return r.up, r.down
	}
	return r.down, r.up
}

func (c *Conn) count(n int) {
	if !c.service {
		c.gate.traffic.Add(uint64(max(n, 0)))
	}
}

func (c *Conn) countSent(n int) {
	if c.count(n); c.service || n <= 0 {
		return
	}
	c.gate.sent.Add(int64(n))
	select {
	case c.gate.sending <- struct{}{}:
	default:
	}
}

// Flow is what the connection serves.
func (c *Conn) Flow() *Flow { return c.flow }

// newLimiter lets a tenth of a second's bytes through at once.
func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(bytesPerSecond/10, 1<<30)))
}

// portion is as much of p as should move at once. A datagram moves whole.
func (c *Conn) portion(p []byte, limiter *rate.Limiter) []byte {
	if _, datagrams := c.Conn.(net.PacketConn); limiter == nil || datagrams {
		return p
	}
	return p[:min(len(p), limiter.Burst())]
}

// pay waits until n bytes are within the limit.
func (c *Conn) pay(limiter *rate.Limiter, n int) error {
	for ; limiter != nil && n > 0; n -= limiter.Burst() {
		if limiter.WaitN(c.open, min(n, limiter.Burst())) != nil {
			return net.ErrClosed
		}
	}
	return nil
}

func (c *Conn) Read(p []byte) (int, error) {
	limiter, _ := c.limiters()
	n, err := c.Conn.Read(c.portion(p, limiter))
	c.count(n)
	limiter, _ = c.limiters() // it may have changed during the wait
	if err := c.pay(limiter, n); err != nil {
		return 0, err
	}
	return n, err
}

func (c *Conn) Write(p []byte) (written int, err error) {
	for {
		_, limiter := c.limiters()
		part := c.portion(p[written:], limiter)
		if err := c.pay(limiter, len(part)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(part)
		c.countSent(n)
		if written += max(n, 0); err != nil || written == len(p) {
			return written, err
		}
	}
}

func (c *Conn) Close() error {
	c.closed()
	if c.flow != nil {
		c.flow.End()
	}
	return c.Conn.Close()
}

// CloseWrite half-closes a stream.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Reset closes a TCP connection with an RST.
func (c *Conn) Reset() {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only when it is closed already
	}
	c.Close()
}
