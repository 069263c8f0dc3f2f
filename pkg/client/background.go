package client

import (
	"context"
	"net/http"
	"strconv"

	"sbx/pkg/api"
)

// StartProcess runs a command in the background, waking the workspace if need be.
func (c *Client) StartProcess(ctx context.Context, name string, req api.ProcessRequest) (api.Process, error) {
	return call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes"), req)
}

// Processes lists a workspace's background commands, those that have ended too. It wakes the workspace.
func (c *Client) Processes(ctx context.Context, name string) ([]api.Process, error) {
	return call[[]api.Process](ctx, c, http.MethodGet, workspacePath(name, "/processes"), nil)
}

// Attach gives a background command's output from the oldest that is kept, and then as it comes.
// The caller must call Wait. Canceling ctx leaves the command running.
func (c *Client) Attach(ctx context.Context, name string, id int) (*Process, error) {
	return c.openProcess(ctx, name, "/processes/"+strconv.Itoa(id)+"/attach", nil)
}

// SignalProcess sends a signal, named as "TERM" or "KILL", to a background command's process group.
func (c *Client) SignalProcess(ctx context.Context, name string, id int, signal string) error {
	_, err := call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/signal"), api.SignalRequest{Signal: signal})
	return err
}
