package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Preview gives the address of a web server in a workspace. It lasts as long as
// the workspace, and works while a daemon runs.
func (c *Client) Preview(ctx context.Context, name string, port int) (api.Preview, error) {
	return call[api.Preview](ctx, c, http.MethodPost, workspacePath(name, "/previews"), api.PortRequest{Port: port})
}

// Gateway says where the daemon listens for SSH.
func (c *Client) Gateway(ctx context.Context) (api.Gateway, error) {
	return call[api.Gateway](ctx, c, http.MethodGet, "/v1/gateway", nil)
}

// Keys lists the keys that have been granted access, those that have expired included.
func (c *Client) Keys(ctx context.Context) ([]api.Key, error) {
	return call[[]api.Key](ctx, c, http.MethodGet, "/v1/keys", nil)
}

// AddKeys grants all the keys of the request, or none.
func (c *Client) AddKeys(ctx context.Context, req api.KeyRequest) ([]api.Key, error) {
	return call[[]api.Key](ctx, c, http.MethodPost, "/v1/keys", req)
}

// RemoveKeys revokes the keys with that name or fingerprint, and ends their sessions.
func (c *Client) RemoveKeys(ctx context.Context, key string) ([]api.Key, error) {
	return call[[]api.Key](ctx, c, http.MethodDelete, "/v1/keys", api.KeyRemoval{Key: key})
}
