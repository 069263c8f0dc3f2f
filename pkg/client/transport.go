package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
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

func (c *Client) sendOnce(ctx context.Context, req request) (_ *reply, err error) {
	out, err := c.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	r := new(reply)
	out = r.follow(ctx, req, out)
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	transport, err := c.transport(ctx, req, out, r)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(out) //nolint:bodyclose // the reply closes it
	if err == nil {
		r.body = response.Body
		for _, notice := range response.Header.Values(sessionproto.NoticeHeader) {
			c.report(api.Progress{Notice: notice})
		}
	}
	switch {
	case r.uploadErr.Load() != nil:
		return nil, *r.uploadErr.Load()
	case err != nil && !r.connected:
		return nil, c.unreachable(err)
	case err != nil && req.method == http.MethodGet:
		return nil, errRetry
	case err != nil && c.api == nil && !r.uploading.Load() && (!r.sent.Load() || errors.Is(err, syscall.ECONNRESET)):
		// On a Unix socket, either means that the daemon closed the connection with the request unread.
		return nil, errRetry
	case err != nil:
		return nil, c.lost(err)
	case response.Header.Get(sessionproto.RetryHeader) != "":
		return nil, errRetry
	case response.StatusCode == http.StatusSwitchingProtocols:
		r.upgraded.Store(true)
		return r, nil
	case response.StatusCode == http.StatusOK:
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
	address := "http://sbx"
	if c.api != nil {
		address = c.api.Scheme + "://" + c.api.Host
	}
	if out, err = http.NewRequest(req.method, address+req.path, bytes.NewReader(body)); err != nil {
		return nil, err
	}
	maps.Copy(out.Header, sessionproto.Hints(ctx))
	maps.Copy(out.Header, req.header)
	if key, ok := ctx.Value(idempotencyKey{}).(string); ok {
		out.Header.Set(sessionproto.KeyHeader, key)
	}
	caller.AttachRelayed(ctx, out.Header)
	if c.options.Tenant != "" {
		out.Header.Set(sessionproto.TenantHeader, c.options.Tenant)
		out.URL.RawQuery = strings.TrimPrefix(out.URL.RawQuery+"&"+sessionproto.TenantMark+"=true", "&")
	}
	if c.options.Progress == nil {
		out.Header.Set(sessionproto.QuietHeader, "1")
	}
	if c.api != nil {
		out.Header.Set("Authorization", "Bearer "+strings.TrimSpace(c.options.Token))
	}
	return out, nil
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
