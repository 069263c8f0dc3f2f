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
	return call[[]api.Key](ctx, c, http.MethodDelete, "/v1/keys/"+segment(key), nil)
}

// SSHIdentity gives the keys with which the owner logs in to workspaces.
func (c *Client) SSHIdentity(ctx context.Context) (api.SSHIdentity, error) {
	return call[api.SSHIdentity](ctx, c, http.MethodGet, "/v1/gateway/identity", nil)
}

// CreateToken makes a token for the API over TCP. Only this result has its secret.
func (c *Client) CreateToken(ctx context.Context, req api.TokenRequest) (api.Token, error) {
	return call[api.Token](ctx, c, http.MethodPost, "/v1/tokens", req)
}

// Tokens lists the tokens, those that have expired included.
func (c *Client) Tokens(ctx context.Context) ([]api.Token, error) {
	return list[api.Token](ctx, c, "/v1/tokens?")
}

// RemoveToken revokes a token, and ends its calls and sessions.
func (c *Client) RemoveToken(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/tokens/"+segment(name), nil)
	return err
}
