package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

type request struct {
	method, path string
	header       http.Header
	// body is sent as JSON, and upload as it is.
	body   any
	upload io.Reader
	// passive keeps the request from starting a daemon.
	passive bool
}

// A reply owns its connection. Reading it gives the body, or after an upgrade the session.
type reply struct {
	io.Reader
	conn   connection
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
	out, err := c.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	conn, env, err := c.dial(ctx, req.passive)
	if err != nil {
		return nil, err
	}
	caller.Attach(out, env)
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
	upload := &upload{from: req.upload, wanted: make(chan bool, 1)}
	defer upload.answer(false)
	if req.upload != nil {
		go upload.send(out, conn)
	} else if err := out.Write(conn); err != nil {
		return nil, errRetry
	}
	in := bufio.NewReader(conn)
	response, err := http.ReadResponse(in, out) //nolint:bodyclose // closing the connection is enough
	begun := err == nil && response.StatusCode == http.StatusContinue
	if begun {
		upload.answer(true)
		response, err = http.ReadResponse(in, out) //nolint:bodyclose // likewise
	}
	if err == nil {
		for _, notice := range response.Header.Values(sessionproto.NoticeHeader) {
			c.report(api.Progress{Notice: notice})
		}
	}
	switch {
	case upload.failure.Load() != nil:
		return nil, *upload.failure.Load()
	case err != nil && !begun && (req.method == http.MethodGet || c.api == nil && errors.Is(err, syscall.ECONNRESET)):
		// A reset means that the daemon closed the connection with the request unread.
		return nil, errRetry
	case err != nil:
		return nil, c.lost(err)
	case response.Header.Get(sessionproto.RetryHeader) != "":
		return nil, errRetry
	case response.StatusCode == http.StatusSwitchingProtocols:
		r.Reader = in
		return r, nil
	case response.StatusCode == http.StatusOK:
		r.Reader = response.Body
		return r, nil
	}
	var line sessionproto.Line[struct{}]
	if json.NewDecoder(response.Body).Decode(&line) != nil || line.Error == nil {
		return nil, fmt.Errorf("the daemon answered %s", response.Status)
	}
	return nil, line.Error
}

func (c *Client) prepare(ctx context.Context, req request) (out *http.Request, err error) {
	var body []byte
	if req.body != nil {
		if body, err = json.Marshal(req.body); err != nil {
			return nil, err
		}
	}
	if out, err = http.NewRequest(req.method, "http://sbx"+req.path, bytes.NewReader(body)); err != nil {
		return nil, err
	}
	maps.Copy(out.Header, req.header)
	if key, ok := ctx.Value(idempotencyKey{}).(string); ok {
		out.Header.Set(sessionproto.KeyHeader, key)
	}
	if c.api != nil {
		out.Host = c.api.Host
		out.Header.Set("Authorization", "Bearer "+c.options.Token)
	}
	return out, nil
}

// cancelLimit is how long a canceled request waits for the daemon to undo it.
func cancelLimit(req request) time.Duration {
	if req.method == http.MethodGet || req.header.Get("Upgrade") != "" {
		return 0
	}
	return 10 * time.Second
}

func (c *Client) lost(cause error) error {
	return sessionproto.Error(problem.New(problem.Unavailable, "the daemon went away before it answered (%v)", cause).
		Next("`sbx ls` starts another and shows what came of the command; its log is %s", c.home.DaemonLog()))
}

func call[Result any](ctx context.Context, c *Client, method, path string, body any) (Result, error) {
	return stream[Result](ctx, c, request{method: method, path: path, body: body})
}

// list gets every page. The path ends in ? or &.
func list[Item any](ctx context.Context, c *Client, path string) ([]Item, error) {
	for all := []Item{}; ; {
		page, err := call[[]Item](ctx, c, http.MethodGet, path+"offset="+strconv.Itoa(len(all)), nil)
		if all = append(all, page...); err != nil || len(page) < sessionproto.MaxPage {
			return all, err
		}
	}
}

// stream makes a call, passing its progress on.
func stream[Result any](ctx context.Context, c *Client, req request) (result Result, err error) {
	req.header = http.Header{"Accept": {sessionproto.StreamType}, "Content-Type": {"application/json"}}
	r, err := c.send(ctx, req)
	if err != nil {
		return result, err
	}
	defer r.Close()
	for decoder := json.NewDecoder(r); ; {
		var line sessionproto.Line[Result]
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
