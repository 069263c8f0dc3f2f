// Package streams joins sockets to guests, and moves large transfers in large pieces. SSH cuts them
// into packets of 32 KiB, and each write into or out of a sandbox costs several context switches.
// Keystrokes and short commands are neither delayed nor given large buffers.
package streams

import (
	"io"
	"net"
	"time"
)

const (
	// Size is the most that is moved at once.
	Size = 512 << 10
	// packet is the size of read or write that shows a transfer to be under way.
	packet = 16 << 10
	// delay is the longest that a write is held back.
	delay = time.Millisecond
	// closeLimit is how long a peer has to take what was held back.
	closeLimit = time.Second
)

// grown gives a larger buffer in place of one that a read has just filled.
func grown(buffer []byte, read int) []byte {
	if read == len(buffer) && read < Size {
		return make([]byte, min(4*read, Size))
	}
	return buffer
}

// Copy is [io.Copy] with a buffer that grows.
func Copy(to io.Writer, from io.Reader) error {
	for buffer := make([]byte, 8<<10); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		buffer = grown(buffer, n)
	}
}

// conn reads ahead, and during a transfer gathers writes. That includes the
// small ones that acknowledge a transfer the other way.
type conn struct {
	net.Conn
	out *Gatherer

	in, unread []byte
	lastRead   int
}

// Conn wraps a connection that carries SSH. One goroutine may read it.
func Conn(c net.Conn) net.Conn { return &conn{Conn: c, out: Gather(c), in: make([]byte, 8<<10)} }

func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		c.in = grown(c.in, c.lastRead)
		var err error
		if c.lastRead, err = c.Conn.Read(c.in); c.lastRead <= 0 {
			return 0, err
		}
		c.unread = c.in[:c.lastRead]
		if c.lastRead >= packet {
			c.out.busy.Store(true)
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) { return c.out.Write(p) }

func (c *conn) Close() error {
	defer time.AfterFunc(closeLimit, func() { c.Conn.Close() }).Stop()
	_ = c.out.Close() // the peer may have gone first
	return c.Conn.Close()
}
