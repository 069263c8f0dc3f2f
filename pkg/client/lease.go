package client

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"time"

	"sbx/pkg/api"
)

// Lease takes a lease, which lasts until ctx ends or this process dies. A
// workspace created with its ID in [api.CreateRequest] is then removed, with
// all that is in it. The lease is taken up again if the daemon restarts.
func (c *Client) Lease(ctx context.Context) (id string, err error) {
	id = rand.Text()
	hold := request{method: http.MethodPost, path: "/v1/leases/" + id}
	r, err := c.send(ctx, hold)
	if err != nil {
		return "", err
	}
	go func() {
		for err := error(nil); ; {
			if err == nil {
				_, _ = io.Copy(io.Discard, r) // it ends with the daemon or with ctx
				r.Close()
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
			r, err = c.send(ctx, hold)
		}
	}()
	return id, nil
}

// Keep takes a workspace out of its lease, so that it lasts.
func (c *Client) Keep(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/keep"), nil)
}
