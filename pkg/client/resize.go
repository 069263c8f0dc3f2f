package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Resize changes a workspace's size from its next boot on. Until then the
// result has it as NextSize.
func (c *Client) Resize(ctx context.Context, name string, size api.Size) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/resize"), size)
}
