package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// GitStatus describes a workspace's checkouts: as they are if it runs, and
// otherwise as they were last seen. It wakes nothing.
func (c *Client) GitStatus(ctx context.Context, name string) ([]api.GitState, error) {
	return call[[]api.GitState](ctx, c, http.MethodGet, workspacePath(name, "/git"), nil)
}
