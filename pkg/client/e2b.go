package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// StartE2B has this daemon, and those after it, serve the E2B API.
func (c *Client) StartE2B(ctx context.Context, req api.E2BRequest) (api.E2BAccess, error) {
	return call[api.E2BAccess](ctx, c, http.MethodPost, "/v1/e2b/start", req)
}

// StopE2B undoes [Client.StartE2B]. Sandboxes and keys stay.
func (c *Client) StopE2B(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/e2b/stop", nil)
	return err
}

// E2BKeys lists the keys of the E2B API, those that have expired included.
func (c *Client) E2BKeys(ctx context.Context) ([]api.Token, error) {
	return list[api.Token](ctx, c, "/v1/e2b/keys?")
}

// RemoveE2BKey revokes a key, and ends its calls.
func (c *Client) RemoveE2BKey(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/e2b/keys/"+segment(name), nil)
	return err
}
