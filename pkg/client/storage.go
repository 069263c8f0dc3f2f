package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"sbx/pkg/api"
)

// ExportSnapshot gives a snapshot as an archive. If that is cut short, a read fails.
func (c *Client) ExportSnapshot(ctx context.Context, name string) (io.ReadCloser, error) {
	return c.download(ctx, "/v1/snapshots/"+segment(name)+"/archive")
}

// ImportSnapshot makes a snapshot from an archive, under its own name if name is empty.
func (c *Client) ImportSnapshot(ctx context.Context, name string, archive io.Reader) (api.Snapshot, error) {
	return stream[api.Snapshot](ctx, c, request{method: http.MethodPost, path: "/v1/snapshots?name=" + url.QueryEscape(name), upload: archive})
}

// CreateVolume makes an empty volume.
func (c *Client) CreateVolume(ctx context.Context, req api.VolumeRequest) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPost, "/v1/volumes", req)
}

// Volumes describes every volume, by name.
func (c *Client) Volumes(ctx context.Context) ([]api.Volume, error) {
	return list[api.Volume](ctx, c, "/v1/volumes?")
}

// RemoveVolume deletes a volume that no workspace has.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/volumes/"+segment(name), nil)
	return err
}
