package router

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/url"
	"time"

	"sbx/cmd/sbx/internal/desk"
	"sbx/cmd/sbx/internal/placement"
	"sbx/cmd/sbx/internal/principal"
)

// A hold is a call at a node's desk that lasts until it is released or dropped.
type hold struct {
	out  *io.PipeWriter
	drop func()
	// ended is closed when the node has let go.
	ended chan struct{}
}

// hold passes each line that the node sends to heard. It does not depend on ctx once it has been taken.
func (r *Router) hold(ctx context.Context, node string, who principal.Principal, path string, heard func(h *hold, line string)) (*hold, error) {
	in, out := io.Pipe()
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	h := &hold{out: out, ended: make(chan struct{}), drop: func() {
		cancel()
		out.CloseWithError(context.Canceled)
	}}
	defer context.AfterFunc(ctx, h.drop)()
	// The transport reports a connection that has broken only once the body's reader has returned.
	reply, err := r.send(lasting, node, trip{who: who, method: http.MethodPost, path: path, upload: in, length: -1, broken: h.drop}) //nolint:bodyclose // it is closed below
	if err == nil && reply.StatusCode != http.StatusOK {
		err = refusal(reply)
	}
	if err != nil {
		h.drop()
		return nil, err
	}
	go func() {
		defer close(h.ended)
		defer h.drop()
		defer reply.Body.Close()
		for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
			heard(h, lines.Text())
		}
	}()
	return h, nil
}

// release ends the hold in order, which also keeps its connection for another call.
func (h *hold) release() {
	h.out.Close()
	time.AfterFunc(undoLimit, h.drop)
}

// claim keeps other routers from a name, so that looking whether it is free and taking it are one step.
func (r *Router) claim(ctx context.Context, who principal.Principal, kind, name string) (release func(), err error) {
	err = noNode()
	key := kind + ":" + name
	for _, node := range placement.Rank(r.Nodes(), who.Tenant+"\x00"+key) {
		var h *hold
		if h, err = r.hold(ctx, node, who, desk.ClaimPath+url.PathEscape(key), func(*hold, string) {}); err == nil {
			return h.release, nil
		} else if !isSilent(err) {
			break
		}
	}
	return nil, err
}
