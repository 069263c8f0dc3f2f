package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Nodes describes a cluster's nodes, by name.
func (c *Client) Nodes(ctx context.Context) ([]api.Node, error) {
	return list[api.Node](ctx, c, "/v1/nodes?")
}

// Drain has a node take no new workspaces, and waits until those that can move have. The drain goes on if ctx ends.
func (c *Client) Drain(ctx context.Context, node string) (api.Drained, error) {
	return call[api.Drained](ctx, c, http.MethodPost, "/v1/nodes/"+segment(node)+"/drain", nil)
}

// Undrain lets a node take workspaces again. Those that have moved stay where they are.
func (c *Client) Undrain(ctx context.Context, node string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/nodes/"+segment(node)+"/drain", nil)
	return err
}
