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
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"

	"sbx/internal/proto/sessionproto"
	"sbx/internal/proto/sshtunnel"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// Options says where the daemon is. The zero value is this machine's.
type Options struct {
	// Home is the state directory. Empty means $SBX_HOME, or its default.
	Home string
	// Program is the sbx that is run when there is no daemon. Empty means "sbx" on the PATH.
	Program string

	// Host is another machine, in place of those two: ssh://[USER@]HOST[:PORT][/PATH/TO/sbx],
	// or the https:// or loopback http:// address of its API.
	Host string
	// Token and TLS are for an API address. A nil TLS trusts the system's authorities.
	Token string
	TLS   *tls.Config

	// Tenant is the tenant that the operator acts as.
	Tenant string
	// Dial, if set, takes the place of Home and Host, and the calls carry none of this process's
	// environment. Unless start is set it starts no daemon, and gives [ErrNoDaemon] if there is none.
	Dial func(ctx context.Context, start bool) (*net.UnixConn, error)

	// Progress, if set, is given news of each call that is under way.
	Progress func(api.Progress)
}

// A Client is safe for use by several goroutines.
type Client struct {
	options Options
	// One of these says where the daemon is.
	home  layout.Home
	relay *sshtunnel.Client
	api   *url.URL
	// pool keeps connections to api.
	pool *http.Transport
}

// New makes a client. The first call that needs a daemon starts one, except at an API address.
func New(options Options) (*Client, error) {
	c := &Client{options: options}
	var err error
	switch {
	case options.Dial != nil:
	case options.Host != "":
		if err := c.parseHost(); err != nil {
			return nil, sessionproto.Error(err)
		}
	case options.Home == "":
		c.home, err = layout.FindHome()
	default:
		options.Home, err = filepath.Abs(options.Home)
		c.home = layout.Home(options.Home)
	}
	return c, err
}

// WithProgress gives the same client, whose calls report to progress instead.
func (c *Client) WithProgress(progress func(api.Progress)) *Client {
	other := *c
	other.options.Progress = progress
	return &other
}

// Close ends the connection to an ssh:// host, and with it every session. It also closes the idle
// connections to an API address, which otherwise last a few seconds.
func (c *Client) Close() error {
	if c.relay != nil {
		c.relay.Close()
	}
	if c.pool != nil {
		c.pool.CloseIdleConnections()
	}
	return nil
}

type idempotencyKey struct{}

// WithIdempotencyKey makes a call that creates something safe to repeat: for a
// day, the same request under the same key gives the first result.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, idempotencyKey{}, key)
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
	return list[api.Workspace](ctx, c, "/v1/workspaces?")
}

// Get describes one workspace.
func (c *Client) Get(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodGet, workspacePath(name, ""), nil)
}

// Start resumes a paused workspace, or boots a stopped one.
func (c *Client) Start(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/start"), nil)
}

// SyncAll has every running workspace put its writes on stable storage.
func (c *Client) SyncAll(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/sync", nil)
	return err
}

// Pause saves a workspace's memory and ends its processes on the host.
func (c *Client) Pause(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/pause"), nil)
}

// Stop shuts a workspace down, keeping its disk.
func (c *Client) Stop(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, workspacePath(name, "/stop"), nil)
}

// Remove deletes a workspace. Its forks and snapshots stay. Unless it is forced, [Client.Undelete] can undo it.
func (c *Client) Remove(ctx context.Context, name string, req api.RemoveRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, workspacePath(name, "?force="+strconv.FormatBool(req.Force)), nil)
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
	return list[api.Snapshot](ctx, c, "/v1/snapshots?")
}

// RemoveSnapshot deletes a snapshot. What was made from it stays.
func (c *Client) RemoveSnapshot(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/snapshots/"+segment(name), nil)
	return err
}

// Diagnose says what the daemon's host can run, or with state whether what it stores is whole.
func (c *Client) Diagnose(ctx context.Context, state bool) (api.Diagnosis, error) {
	return call[api.Diagnosis](ctx, c, http.MethodGet, "/v1/doctor?state="+strconv.FormatBool(state), nil)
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
	return c.download(ctx, path)
}
