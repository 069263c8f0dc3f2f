package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// Templates describes the templates, and the images in the cache.
func (c *Client) Templates(ctx context.Context) ([]api.Template, error) {
	return call[[]api.Template](ctx, c, http.MethodGet, "/v1/templates", nil)
}

// BuildTemplate runs a Dockerfile and names the result. Workspaces made from
// an earlier template of that name stay as they are.
func (c *Client) BuildTemplate(ctx context.Context, req api.BuildRequest) (api.Template, error) {
	return call[api.Template](ctx, c, http.MethodPost, "/v1/templates", req)
}

// RemoveTemplate deletes a template or a cached image. What was made from it stays.
func (c *Client) RemoveTemplate(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/templates/"+segment(name), nil)
	return err
}
