package client

import (
	"context"
	"iter"
	"net/http"

	"sbx/pkg/api"
)

// WatchFiles yields [api.FileWatching], and then each change under a directory. It keeps the workspace awake,
// and ends with an error: when ctx ends, at a pause, or if changes came faster than they were taken.
func (c *Client) WatchFiles(ctx context.Context, name, path string, req api.WatchRequest, options FileOptions) iter.Seq2[api.FileEvent, error] {
	return follow(ctx, c, name, request{method: http.MethodPost, path: filePath(name, "/changes", path, options), body: req},
		func(e api.FileEvent) (bool, *api.Error) { return false, e.Error })
}

// StartWatch has the guest keep the changes under a directory for PollWatch. That goes on through a pause and in each fork.
func (c *Client) StartWatch(ctx context.Context, name, path string, req api.WatchRequest, options FileOptions) (api.Watch, error) {
	return call[api.Watch](ctx, c, http.MethodPost, filePath(name, "/watches", path, options), req)
}

// PollWatch takes every change that was made since the last call. It does not wait for one.
func (c *Client) PollWatch(ctx context.Context, name, id string) ([]api.FileEvent, error) {
	return call[[]api.FileEvent](ctx, c, http.MethodPost, workspacePath(name, "/watches/"+segment(id)+"/poll"), nil)
}

// StopWatch ends a watch.
func (c *Client) StopWatch(ctx context.Context, name, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, workspacePath(name, "/watches/"+segment(id)), nil)
	return err
}
