package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Removed describes the workspaces that can be undeleted, oldest first.
func (c *Client) Removed(ctx context.Context) ([]api.RemovedWorkspace, error) {
	return list[api.RemovedWorkspace](ctx, c, "/v1/removed?")
}

// Undelete brings a removed workspace back, stopped. which is an ID, or a name for the last that had it.
func (c *Client) Undelete(ctx context.Context, which string, req api.UndeleteRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, "/v1/removed/"+segment(which)+"/undelete", req)
}
