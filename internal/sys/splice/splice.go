// Package splice joins two byte streams so that each end sees how the other ended.
package splice

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// grace is how long one direction may go on after the other has failed. A
// server that refuses an upload sends its reason first, and that should arrive.
const grace = 5 * time.Second

// A Conn is a stream that can end in the ways that TCP can.
type Conn interface {
	io.ReadWriter
	CloseWrite() error
	// Reset ends the connection so that the peer cannot take it for complete.
	Reset()
}

// A NetConn is a [Conn] with addresses and deadlines.
type NetConn interface {
	net.Conn
	Conn
}

// ReadingFrom gives conn with reader in place of its own reading side.
func ReadingFrom(conn NetConn, reader io.Reader) NetConn { return rereadConn{conn, reader} }

type rereadConn struct {
	NetConn
	reader io.Reader
}

func (c rereadConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Join copies both ways until both have ended. An end of file is passed on as
// a half-close. A failure, or the end of ctx, resets both. The caller closes them.
func Join(ctx context.Context, a, b Conn) {
	reset := sync.OnceFunc(func() { a.Reset(); b.Reset() })
	defer context.AfterFunc(ctx, reset)()

	results := make(chan error, 2)
	go func() { results <- pump(a, b, reset) }()
	go func() { results <- pump(b, a, reset) }()
	first := <-results
	if first != nil {
		defer time.AfterFunc(grace, reset).Stop()
	}
	if second := <-results; first != nil || second != nil {
		reset()
	}
}

func pump(dst, src Conn, reset func()) error {
	// Most connections never carry enough to deserve a large buffer.
	const small, large = 4 << 10, 256 << 10
	buf := make([]byte, small)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			return dst.CloseWrite()
		case err != nil:
			reset()
			return err
		case n == len(buf) && n < large:
			buf = make([]byte, 4*n)
		}
	}
}
