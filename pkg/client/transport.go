package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"sbx/internal/caller"
	"sbx/internal/problem"
	"sbx/internal/wire"
	"sbx/pkg/api"
)

type request struct {
	method, path string
	header       http.Header
	body         any
	// passive keeps the request from starting a daemon.
	passive bool
}

// A reply owns its connection. Reading it gives the body, or after an upgrade the session.
type reply struct {
	io.Reader
	header http.Header
	conn   *net.UnixConn
	detach func() bool
}

func (r *reply) Write(p []byte) (int, error) { return r.conn.Write(p) }

func (r *reply) Close() error {
	r.detach()
	return r.conn.Close()
}

var errRetry = errors.New("the daemon is making way for another")

func (c *Client) send(ctx context.Context, req request) (*reply, error) {
	for attempt := 0; ; attempt++ {
		r, err := c.sendOnce(ctx, req)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !errors.Is(err, errRetry) || attempt == 100:
			return r, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// sendOnce uses a connection of its own, which costs microseconds on a Unix
// socket, and which a session can then keep.
func (c *Client) sendOnce(ctx context.Context, req request) (_ *reply, err error) {
	var body []byte
	if req.body != nil {
		if body, err = json.Marshal(req.body); err != nil {
			return nil, err
		}
	}
	out, err := http.NewRequest(req.method, "http://sbx"+req.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if req.header != nil {
		out.Header = req.header
	}
	caller.Attach(out)
	conn, err := c.dial(ctx, req.passive)
	if err != nil {
		return nil, err
	}
	r := &reply{conn: conn, detach: context.AfterFunc(ctx, func() {
		// Ending our half cancels the operation. Its reply then says that it is undone.
		_ = conn.CloseWrite()
		_ = conn.SetReadDeadline(time.Now().Add(cancelLimit(req)))
	})}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if err := out.Write(conn); err != nil {
		return nil, errRetry
	}
	in := bufio.NewReader(conn)
	response, err := http.ReadResponse(in, out) //nolint:bodyclose // closing the connection is enough
	switch {
	case err != nil && (req.method == http.MethodGet || errors.Is(err, syscall.ECONNRESET)):
		// A reset means that the daemon closed the connection with the request unread.
		return nil, errRetry
	case err != nil:
		return nil, c.lost(err)
	case response.Header.Get(wire.RetryHeader) != "":
		return nil, errRetry
	case response.StatusCode == http.StatusSwitchingProtocols:
		r.Reader, r.header = in, response.Header
		return r, nil
	case response.StatusCode == http.StatusOK:
		r.Reader, r.header = response.Body, response.Header
		return r, nil
	}
	var line wire.Line[struct{}]
	if json.NewDecoder(response.Body).Decode(&line) != nil || line.Error == nil {
		return nil, fmt.Errorf("the daemon answered %s", response.Status)
	}
	return nil, line.Error
}

// cancelLimit is how long a canceled request waits for the daemon to undo it.
func cancelLimit(req request) time.Duration {
	if req.method == http.MethodGet || req.header.Get("Upgrade") != "" {
		return 0
	}
	return 10 * time.Second
}

func (c *Client) lost(cause error) error {
	return wire.Error(problem.New(problem.Unavailable, "the daemon went away before it answered (%v)", cause).
		Next("`sbx ls` starts another and shows what came of the command; its log is %s", c.home.DaemonLog()))
}

func call[Result any](ctx context.Context, c *Client, method, path string, body any) (Result, error) {
	return stream[Result](ctx, c, request{method: method, path: path, body: body})
}

// stream makes a call, passing its progress on.
func stream[Result any](ctx context.Context, c *Client, req request) (result Result, err error) {
	req.header = http.Header{"Accept": {wire.StreamType}, "Content-Type": {"application/json"}}
	r, err := c.send(ctx, req)
	if err != nil {
		return result, err
	}
	defer r.Close()
	for decoder := json.NewDecoder(r); ; {
		var line wire.Line[Result]
		err := decoder.Decode(&line)
		switch {
		case line.Result != nil && err == nil:
			return *line.Result, nil
		case ctx.Err() != nil && (err != nil || line.Error != nil):
			return result, context.Cause(ctx)
		case err != nil:
			return result, c.lost(err)
		case line.Error != nil:
			return result, line.Error
		case line.Progress != nil:
			c.report(*line.Progress)
		}
	}
}

func (c *Client) report(p api.Progress) {
	if c.options.Progress != nil {
		c.options.Progress(p)
	}
}
