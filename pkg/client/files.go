package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"sbx/pkg/api"
)

// FileOptions adjusts a call on one path of a workspace. A relative path starts in the checkout, and ~ is the home.
type FileOptions struct {
	// User acts in place of the template's user.
	User string
	// Offset is how many bytes a read skips.
	Offset int64
	// Mode, unless 0, is the permissions of a file that is written. Otherwise one that exists keeps its own.
	Mode fs.FileMode
}

func filePath(name, route, path string, options FileOptions) string {
	return workspacePath(name, route+"?"+url.Values{"path": {cmp.Or(path, ".")}, "user": {options.User}}.Encode()+"&")
}

// ReadFile gives a file's contents. If they are cut short, a read fails.
func (c *Client) ReadFile(ctx context.Context, name, path string, options FileOptions) (io.ReadCloser, error) {
	return c.download(ctx, filePath(name, "/file", path, options)+"offset="+strconv.FormatInt(options.Offset, 10))
}

// WriteFile replaces or makes a file, whole or not at all, and the directories above it.
func (c *Client) WriteFile(ctx context.Context, name, path string, contents io.Reader, options FileOptions) error {
	mode := ""
	if options.Mode != 0 {
		mode = fmt.Sprintf("%o", options.Mode.Perm())
	}
	_, err := stream[struct{}](ctx, c, request{method: http.MethodPut, path: filePath(name, "/file", path, options) + "mode=" + mode, upload: contents})
	return err
}

// ListFiles describes what is in a directory, by name.
func (c *Client) ListFiles(ctx context.Context, name, path string, options FileOptions) ([]api.File, error) {
	return list[api.File](ctx, c, filePath(name, "/files", path, options))
}

func (c *Client) download(ctx context.Context, path string) (io.ReadCloser, error) {
	r, err := c.send(ctx, request{method: http.MethodGet, path: path})
	if err != nil {
		return nil, err
	}
	return r, nil
}
