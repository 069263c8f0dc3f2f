package egress

import (
	"net"
	"sync/atomic"
)

// A Conn is a connection through the gate.
type Conn struct {
	net.Conn
	traffic *atomic.Uint64
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.Add(uint64(max(n, 0)))
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.traffic.Add(uint64(max(n, 0)))
	return n, err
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
