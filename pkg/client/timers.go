package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// SetTimers changes a workspace's idle limit and TTL. It does not wake it.
func (c *Client) SetTimers(ctx context.Context, name string, req api.TimersRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/timers"), req)
}

// Hold pauses a workspace so that no connection wakes it. [Client.Start] does.
func (c *Client) Hold(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/hold"), nil)
}
