package egress

import (
	"context"
	"net"

	"golang.org/x/time/rate"
)

// A Conn is a connection through the gate.
type Conn struct {
	net.Conn
	gate  *Gate
	visit *Visit // nil for one to the host's proxy that serves many

	open   context.Context
	closed context.CancelFunc
}

func (g *Gate) newConn(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, gate: g}
	c.open, c.closed = context.WithCancel(context.Background())
	return c
}

// Visit is what the connection serves.
func (c *Conn) Visit() *Visit { return c.visit }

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
	n, err := c.Conn.Read(c.portion(p, c.gate.rules.Load().down))
	c.gate.traffic.Add(uint64(max(n, 0)))
	if err := c.pay(c.gate.rules.Load().down, n); err != nil {
		return 0, err
	}
	return n, err
}

func (c *Conn) Write(p []byte) (written int, err error) {
	for {
		limiter := c.gate.rules.Load().up
		part := c.portion(p[written:], limiter)
		if err := c.pay(limiter, len(part)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(part)
		c.gate.traffic.Add(uint64(max(n, 0)))
		if written += max(n, 0); err != nil || written == len(p) {
			return written, err
		}
	}
}

func (c *Conn) Close() error {
	c.closed()
	if c.visit != nil {
		c.visit.End()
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
