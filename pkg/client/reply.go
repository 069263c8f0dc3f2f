package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// undoLimit is how long a canceled write waits for the daemon to undo it.
const undoLimit = 10 * time.Second

// A reply is the outcome of one request. Reading it gives the body, or after an upgrade the session.
type reply struct {
	body io.ReadCloser
	// conn is the reply's own, and nil if the connection is pooled.
	conn              connection
	pooled, connected bool
	// detach frees the reply from the caller's context, and abort ends the request at once.
	detach func() bool
	abort  context.CancelFunc

	sent, uploading, upgraded atomic.Bool
	upload                    *io.PipeWriter
	// uploadErr is the reader's, which explains whatever the daemon then says.
	uploadErr atomic.Pointer[error]
}

// follow ties a request to r. Given ctx itself, net/http would hang up before a canceled write is undone.
func (r *reply) follow(ctx context.Context, req request, out *http.Request) *http.Request {
	var trip context.Context
	trip, r.abort = context.WithCancel(context.WithoutCancel(ctx))
	r.detach = context.AfterFunc(ctx, r.abort)
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if r.connected = true; r.pooled {
			return
		}
		r.conn = got.Conn.(connection)
		r.detach()
		r.detach = context.AfterFunc(ctx, func() { r.hangUp(req) })
	}}
	if req.upload != nil {
		out.Body, r.upload = io.Pipe()
		out.ContentLength, out.GetBody, out.Close = -1, nil, true
		out.Header.Set("Expect", "100-continue")
		trace.Got100Continue = func() {
			r.uploading.Store(true)
			go r.feed(req.upload)
		}
	}
	return out.WithContext(httptrace.WithClientTrace(trip, trace))
}

// hangUp ends our half of the connection, which cancels the operation. The reply then says that it is undone.
func (r *reply) hangUp(req request) {
	deadline := time.Now()
	if req.method != http.MethodGet && req.header.Get("Upgrade") == "" {
		deadline = deadline.Add(undoLimit)
	}
	_ = r.conn.CloseWrite()
	_ = r.conn.SetReadDeadline(deadline)
}

// feed sends an upload through a pipe, because net/http would wait for ever on a reader that is silent.
func (r *reply) feed(from io.Reader) {
	_, err := io.Copy(r.upload, from)
	if err == nil {
		r.upload.Close()
		return
	}
	if !errors.Is(err, io.ErrClosedPipe) {
		r.uploadErr.Store(&err)
	}
	_ = r.conn.CloseWrite() // the daemon finds the body cut short, and undoes the call
}

func (r *reply) Read(p []byte) (int, error)  { return r.body.Read(p) }
func (r *reply) Write(p []byte) (int, error) { return r.conn.Write(p) }

func (r *reply) Close() error {
	r.detach()
	r.abort()
	if r.conn != nil {
		r.conn.Close()
	}
	if r.body != nil {
		r.body.Close()
	}
	return nil
}

// A requestConn is the connection of one request.
type requestConn struct {
	connection
	reply *reply
}

// Write hides a failure from net/http, which would drop the answer of a daemon that refused before it had read all.
func (c requestConn) Write(p []byte) (int, error) {
	n, err := c.connection.Write(p)
	if c.reply.upgraded.Load() {
		return n, err
	}
	c.reply.sent.Store(err == nil)
	return len(p), nil
}

func (c requestConn) Close() error {
	if c.reply.upload != nil {
		c.reply.upload.CloseWithError(io.ErrUnexpectedEOF)
	}
	return c.connection.Close()
}
