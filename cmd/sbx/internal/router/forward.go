package router

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/measure"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
)

// trip gives the call as it is to be sent on, without its body. Only the API's own headers go, so that a client can claim nothing to a node.
func (c *call) trip() trip {
	t := trip{who: c.who, method: c.Method, path: c.URL.RequestURI(), header: http.Header{}}
	for _, name := range []string{"Accept", "Content-Type", sessionproto.QuietHeader, caller.RelayedHeader} {
		if value := c.Header.Get(name); value != "" {
			t.header.Set(name, value)
		}
	}
	for _, p := range c.op.Parameters {
		if value := c.Header.Get(p.Name); p.Header && value != "" {
			t.header.Set(p.Name, value)
		}
	}
	if c.op.Upgrades && c.Header.Get("Upgrade") != "" {
		t.header.Set("Connection", "Upgrade")
		t.header.Set("Upgrade", c.Header.Get("Upgrade"))
	}
	return t
}

// sending gives the call with another request.
func (c *call) sending(req any) trip {
	t := c.trip()
	t.body = post(c.who, "", req).body
	return t
}

// whole gives the call with its body, which is read now unless it is an upload.
func (c *call) whole() (t trip, err error) {
	if t = c.trip(); c.op.Upload != "" && c.ContentLength != 0 {
		_ = http.NewResponseController(c.w).EnableFullDuplex() // a refusal need not wait for the rest
		c.w.Header().Set("Connection", "close")
		t.upload, t.length = &onceBody{Reader: c.Body}, c.ContentLength
		t.header.Set("Expect", "100-continue")
		return t, nil
	}
	if t.body, err = io.ReadAll(http.MaxBytesReader(c.w, c.Body, daemon.MaxBody)); errors.As(err, new(*http.MaxBytesError)) {
		return t, problem.New(problem.Invalid, "the request is longer than %s", units.FormatSize(daemon.MaxBody)).Next("write large data to a file")
	}
	return t, err
}

// A onceBody is an upload that knows whether it could still go to another node.
type onceBody struct {
	io.Reader
	begun atomic.Bool
}

func (b *onceBody) Read(p []byte) (int, error) {
	b.begun.Store(true)
	return b.Reader.Read(p)
}

func (t trip) spent() bool {
	body, ok := t.upload.(*onceBody)
	return ok && body.begun.Load()
}

// relay sends a node's reply to the client as it comes.
func (c *call) relay(reply *http.Response) {
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusSwitchingProtocols {
		c.joinSession(reply)
		return
	}
	maps.Copy(c.w.Header(), reply.Header)
	c.w.WriteHeader(reply.StatusCode)
	to := io.Writer(c.w)
	if reply.ContentLength < 0 {
		to = flushing{c.w}
		_ = http.NewResponseController(c.w).Flush() // a failure shows at the next write
	}
	if streams.Copy(to, reply.Body) != nil {
		panic(http.ErrAbortHandler) // the only way left to say that it is not whole
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}

func (c *call) joinSession(reply *http.Response) {
	conn, buffered, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	measure.NoteStatus(c.w, reply.StatusCode)
	fmt.Fprint(buffered, "HTTP/1.1 101 Switching Protocols\r\n")
	_ = reply.Header.Write(buffered) // the flush tells
	fmt.Fprint(buffered, "\r\n")
	if buffered.Flush() == nil {
		join(conn.(streams.Stream), reply.Body.(streams.Stream))
	}
}

// join copies both ways and passes half closes on. A failure of either direction ends both.
func join(user, node streams.Stream) {
	var sending sync.WaitGroup
	sending.Go(func() {
		from := &watchedReader{Reader: user}
		// A node that takes no more input may still have output on its way.
		if _ = streams.Copy(node, from); from.failed {
			node.Close()
		} else {
			_ = node.CloseWrite()
		}
	})
	if streams.Copy(user, node) == nil {
		_ = user.CloseWrite()
	} else {
		user.Close()
		node.Close()
	}
	sending.Wait()
}

type watchedReader struct {
	io.Reader
	failed bool
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.failed = err != nil && err != io.EOF
	return n, err
}

// Session opens a route that upgrades, on a node. The connection has a CloseWrite method, and does not depend on ctx.
func (r *Router) Session(ctx context.Context, node string, who principal.Principal, path string, body any) (net.Conn, error) {
	reply, err := r.send(ctx, node, post(who, path, body).with("Connection", "Upgrade").with("Upgrade", sessionproto.Upgrade))
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusal(reply)
	}
	return reply.Body.(session), nil
}
