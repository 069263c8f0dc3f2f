package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Forwards lists the forwards that the daemon keeps, by workspace and port. It wakes nothing.
func (c *Client) Forwards(ctx context.Context) ([]api.Forward, error) {
	return list[api.Forward](ctx, c, "/v1/forwards?")
}

// AddForwards has the daemon listen on its own host for all the ports of the request, or for none, and
// gives those forwards. They last until they are ended or their workspace is removed.
func (c *Client) AddForwards(ctx context.Context, name string, req api.ForwardRequest) ([]api.Forward, error) {
	return call[[]api.Forward](ctx, c, http.MethodPost, workspacePath(name, "/forwards"), req)
}

// EndForwards frees local ports, and gives the forwards that had them. Open connections go on.
func (c *Client) EndForwards(ctx context.Context, name string, req api.EndForwardsRequest) ([]api.Forward, error) {
	return call[[]api.Forward](ctx, c, http.MethodPost, workspacePath(name, "/forwards/end"), req)
}
