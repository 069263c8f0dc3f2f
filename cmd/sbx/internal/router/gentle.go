package router

import (
	"io"
	"net"
	"time"
)

// A closed connection is still read for this long, and this much.
const (
	gentleFor   = 2 * time.Second
	gentleBytes = 1 << 20
)

// gentleListener gives connections that end without a reset. The kernel sends one if the client's last
// bytes, such as its end of TLS, are unread at the close, and `kubectl port-forward` exits at the first.
type gentleListener struct{ net.Listener }

func (l gentleListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return gentleConn{conn.(*net.TCPConn)}, nil
}

type gentleConn struct{ *net.TCPConn }

// Close ends the reads and writes under way, while another descriptor keeps the socket open.
func (c gentleConn) Close() error {
	if rest, err := c.File(); err == nil {
		_ = c.CloseWrite() // the client may have gone
		go func() {
			defer rest.Close()
			if rest.SetReadDeadline(time.Now().Add(gentleFor)) == nil {
				_, _ = io.CopyN(io.Discard, rest, gentleBytes)
			}
		}()
	}
	return c.TCPConn.Close()
}
