package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Egress gives a workspace's policy, its recent denials and a proposed allowlist.
func (c *Client) Egress(ctx context.Context, name string) (api.EgressReport, error) {
	return call[api.EgressReport](ctx, c, http.MethodGet, workspacePath(name, "/egress"), nil)
}

// ChangeEgress changes a workspace's policy and secrets. When it returns, the
// connections that are no longer allowed have been closed.
func (c *Client) ChangeEgress(ctx context.Context, name string, change api.EgressChange) (api.EgressReport, error) {
	return call[api.EgressReport](ctx, c, http.MethodPatch, workspacePath(name, "/egress"), change)
}

// SetSecret stores a value for the workspaces that are granted that name.
func (c *Client) SetSecret(ctx context.Context, name, value string) (api.StoredSecret, error) {
	return call[api.StoredSecret](ctx, c, http.MethodPut, "/v1/secrets/"+segment(name), api.SecretValue{Value: value})
}

// Secrets describes the stored secrets. No call gives a value.
func (c *Client) Secrets(ctx context.Context) ([]api.StoredSecret, error) {
	return call[[]api.StoredSecret](ctx, c, http.MethodGet, "/v1/secrets", nil)
}

// RemoveSecret deletes a stored secret. Requests that need it fail from then on.
func (c *Client) RemoveSecret(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/secrets/"+segment(name), nil)
	return err
}
