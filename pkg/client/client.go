// Package client drives sbx from Go, through the daemon's HTTP API.
//
//	c, err := client.New(client.Options{})
//	...
//	w, err := c.Create(ctx, api.CreateRequest{Repo: "/src/api"})
//	...
//	exit, err := c.Run(ctx, w.Name, api.ExecRequest{Argv: []string{"make", "test"}}, client.Streams{Stdout: os.Stdout})
//
// A failure that the daemon reports is an [*api.Error]. Canceling the context
// of a call that creates something undoes it.
package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"path/filepath"

	"sbx/internal/layout"
	"sbx/pkg/api"
)

// Options says where the daemon is.
type Options struct {
	// Home is the state directory. Empty means $SBX_HOME, or its default.
	Home string
	// Program is the sbx that is run when there is no daemon. Empty means "sbx" on the PATH.
	Program string
	// Progress, if set, is given news of each call that is under way.
	Progress func(api.Progress)
}

// A Client is safe for use by several goroutines. It holds no connection between calls.
type Client struct {
	home    layout.Home
	options Options
}

// New makes a client. The daemon is started by the first call that needs it.
func New(options Options) (*Client, error) {
	if options.Home == "" {
		home, err := layout.FindHome()
		return &Client{home, options}, err
	}
	home, err := filepath.Abs(options.Home)
	return &Client{layout.Home(home), options}, err
}

func workspacePath(name, rest string) string { return "/v1/workspaces/" + segment(name) + rest }

// segment escapes a name so that even "", "." and ".." reach the daemon as a name, to be refused there.
func segment(name string) string {
	if name == "" || name == "." || name == ".." {
		name += " "
	}
	return url.PathEscape(name)
}

// Create makes a running workspace.
func (c *Client) Create(ctx context.Context, req api.CreateRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, "/v1/workspaces", req)
}

// List describes every workspace. It wakes none.
func (c *Client) List(ctx context.Context) ([]api.Workspace, error) {
	return call[[]api.Workspace](ctx, c, http.MethodGet, "/v1/workspaces", nil)
}

// Get describes one workspace.
func (c *Client) Get(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodGet, workspacePath(name, ""), nil)
}

// Start resumes a paused workspace, or boots a stopped one.
func (c *Client) Start(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/start"), nil)
}

// Pause saves a workspace's memory and ends its processes on the host.
func (c *Client) Pause(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/pause"), nil)
}

// Stop shuts a workspace down, keeping its disk.
func (c *Client) Stop(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/stop"), nil)
}

// Remove deletes a workspace. Its forks and snapshots stay.
func (c *Client) Remove(ctx context.Context, name string, req api.RemoveRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, workspacePath(name, ""), req)
	return err
}

// Fork makes running copies of a workspace: all of them, or none.
func (c *Client) Fork(ctx context.Context, name string, req api.ForkRequest) ([]api.Workspace, error) {
	return call[[]api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/forks"), req)
}

// Snapshot keeps a workspace as it is now.
func (c *Client) Snapshot(ctx context.Context, name string, req api.SnapshotRequest) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, workspacePath(name, "/snapshots"), req)
}

// Restore takes a workspace back to a snapshot, keeping its present state as another.
func (c *Client) Restore(ctx context.Context, name string, req api.RestoreRequest) (api.Restored, error) {
	return call[api.Restored](ctx, c, http.MethodPost, workspacePath(name, "/restore"), req)
}

// Snapshots describes every snapshot, oldest first.
func (c *Client) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	return call[[]api.Snapshot](ctx, c, http.MethodGet, "/v1/snapshots", nil)
}

// RemoveSnapshot deletes a snapshot. What was made from it stays.
func (c *Client) RemoveSnapshot(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/snapshots/"+segment(name), nil)
	return err
}

// Usage says what takes up the host's disk.
func (c *Client) Usage(ctx context.Context) (api.Usage, error) {
	return call[api.Usage](ctx, c, http.MethodGet, "/v1/usage", nil)
}

// Prune deletes what can be made again.
func (c *Client) Prune(ctx context.Context) (api.Pruned, error) {
	return call[api.Pruned](ctx, c, http.MethodPost, "/v1/prune", nil)
}

// Logs gives a workspace's log, which holds whatever its guest wrote to the
// console. With follow it ends only with ctx, the workspace or the daemon.
func (c *Client) Logs(ctx context.Context, name string, follow bool) (io.ReadCloser, error) {
	path := workspacePath(name, "/logs")
	if follow {
		path += "?follow=true"
	}
	reply, err := c.send(ctx, request{method: http.MethodGet, path: path})
	if err != nil {
		return nil, err
	}
	return reply, nil
}
