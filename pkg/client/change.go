package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Settings gives what [Client.Set] changes. It wakes nothing.
func (c *Client) Settings(ctx context.Context, name string) (api.WorkspaceSettings, error) {
	return call[api.WorkspaceSettings](ctx, c, http.MethodGet, workspacePath(name, "/settings"), nil)
}

// Set changes a workspace's variables, labels and start commands, all together or not at all, and
// leaves it asleep if it is. Each command that starts afterwards has the new variables.
func (c *Client) Set(ctx context.Context, name string, req api.SetRequest) (api.WorkspaceSettings, error) {
	return call[api.WorkspaceSettings](ctx, c, http.MethodPost, workspacePath(name, "/settings"), req)
}

// Rename gives a workspace another name. One that runs is paused and resumed for that,
// so its processes go on and its connections end.
func (c *Client) Rename(ctx context.Context, name string, req api.RenameRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/rename"), req)
}
