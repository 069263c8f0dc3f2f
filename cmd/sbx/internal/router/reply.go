package router

import (
	"context"
	"net/http"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/proto/sessionproto"
)

// answer replies with what do gives. Its context takes progress, and the news that a node has replayed a result.
func answer[Result any](r *Router, c *call, do func(context.Context) (Result, error)) {
	daemon.Answer(r.log, c.w, c.Request, func(ctx context.Context) (Result, error) {
		return do(context.WithValue(ctx, replayKey{}, func() { c.w.Header().Set(sessionproto.ReplayHeader, "true") }))
	})
}

// exchange is the rule for a call whose request and result are JSON, and that the router has a part in.
func exchange[Request, Result any](r *Router, do func(ctx context.Context, c *call, req Request) (Result, error)) rule {
	return func(c *call) {
		var req Request
		if err := daemon.Decode(c.w, c.Request, &req); err != nil {
			daemon.Refuse(c.w, err)
			return
		}
		answer(r, c, func(ctx context.Context) (Result, error) { return do(ctx, c, req) })
	}
}

// plain is exchange for a call with no request.
func plain[Result any](r *Router, do func(context.Context, *call) (Result, error)) rule {
	return exchange(r, func(ctx context.Context, c *call, _ none) (Result, error) { return do(ctx, c) })
}

// listing is plain for a list, of which a page is sent.
func listing[Item any](r *Router, list func(context.Context, *call) ([]Item, error)) rule {
	return plain(r, func(ctx context.Context, c *call) ([]Item, error) {
		all, err := list(ctx, c)
		if err != nil {
			return nil, err
		}
		return daemon.Page(c.Request, all)
	})
}

// withStatus replies with another status than it is given.
type withStatus struct {
	http.ResponseWriter
	status int
}

func (w withStatus) WriteHeader(int) { w.ResponseWriter.WriteHeader(w.status) }
