package router

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/principal"
)

// undoLimit is how long a canceled write waits for its node to undo it.
const undoLimit = 10 * time.Second

// A trip is a request for a node.
type trip struct {
	who          principal.Principal
	method, path string
	header       http.Header
	// body can be sent again, and upload cannot. length is that of upload, or -1.
	body   []byte
	upload io.Reader
	length int64
	// broken, if it is set, is called when the connection closes during the request.
	broken func()
}

// A peerConn is a connection to a node, which knows whose request it carries.
type peerConn struct {
	*tls.Conn
	forget func()
	user   atomic.Pointer[use]
}

// A use is one request's time on its connection.
type use struct {
	conn   atomic.Pointer[peerConn]
	sent   atomic.Bool
	broken func()
}

func (c *peerConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if u := c.user.Load(); u != nil && n > 0 {
		u.sent.Store(true)
	}
	return n, err
}

func (c *peerConn) Close() error {
	c.forget()
	if u := c.user.Load(); u != nil && u.broken != nil {
		u.broken()
	}
	return c.Conn.Close()
}

// unsent is the failure of a request that never left, and so has done nothing.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// send gives the reply of the node at an address.
//
// When ctx ends, a write is hung up as a client would hang it up, by a half close. Its reply then says that it has been undone.
func (p *peers) send(ctx context.Context, address string, t trip) (*http.Response, error) {
	u := &use{broken: t.broken}
	// A connection that has passed to another request must not be hung up for this one.
	var handover sync.Mutex
	over := false
	detached, abort := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() {
		handover.Lock()
		defer handover.Unlock()
		if c := u.conn.Load(); !over && c != nil && c.user.Load() == u && t.method != http.MethodGet && t.upload == nil && t.header.Get("Upgrade") == "" {
			_ = c.CloseWrite()
			time.AfterFunc(undoLimit, abort)
		} else {
			abort()
		}
	})
	detached = httptrace.WithClientTrace(detached, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		c := got.Conn.(*peerConn)
		c.user.Store(u)
		u.conn.Store(c)
	}})
	req, err := http.NewRequestWithContext(detached, t.method, "http://"+address+t.path, bytes.NewReader(t.body))
	var reply *http.Response
	if err == nil {
		maps.Copy(req.Header, t.header)
		t.who.Attach(req.Header)
		if t.upload != nil {
			req.Body, req.GetBody, req.ContentLength = io.NopCloser(t.upload), nil, t.length
		}
		done := p.expect(address)
		reply, err = p.transport.RoundTrip(req)
		done()
	}
	end := func() {
		unwatch()
		handover.Lock()
		defer handover.Unlock()
		over = true
	}
	switch {
	case err != nil:
		end()
		abort()
		if !u.sent.Load() {
			err = unsent{err}
		}
		return nil, err
	case reply.StatusCode == http.StatusSwitchingProtocols:
		end()
		reply.Body = session{u.conn.Load(), reply.Body}
	default:
		reply.Body = replyBody{reply.Body, end, abort}
	}
	return reply, nil
}

type replyBody struct {
	io.ReadCloser
	end, abort func()
}

func (b replyBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b replyBody) Close() error {
	b.end()
	b.abort()
	return b.ReadCloser.Close()
}

// A session reads through the buffer that its HTTP reply was read with.
type session struct {
	*peerConn
	in io.Reader
}

func (s session) Read(p []byte) (int, error) { return s.in.Read(p) }
