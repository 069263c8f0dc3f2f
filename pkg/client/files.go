package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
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
	// Privileged acts with root's rights. User then gives only the home, and the owner of what is made.
	// WriteFile and ListFiles refuse it.
	Privileged bool
}

func filePath(name, route, path string, options FileOptions) string {
	query := url.Values{"path": {cmp.Or(path, ".")}, "user": {options.User}}
	if options.Privileged {
		query.Set("privileged", "true")
	}
	return workspacePath(name, route+"?"+query.Encode()+"&")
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

// StoreFile writes into a file as a program would, so that its hard links and those who have it open or watch it see the change.
// It is faster than WriteFile, since it does not flush. If contents fails, the file is as it was.
// The file's metadata is replaced.
func (c *Client) StoreFile(ctx context.Context, name, path string, contents io.Reader, metadata map[string]string, options FileOptions) (api.FileInfo, error) {
	text, _ := json.Marshal(metadata) // it has only strings
	return stream[api.FileInfo](ctx, c, request{method: http.MethodPost, path: filePath(name, "/file", path, options) + "metadata=" + url.QueryEscape(string(text)), upload: contents})
}

// StatFile describes a file, a directory or a link.
func (c *Client) StatFile(ctx context.Context, name, path string, options FileOptions) (api.FileInfo, error) {
	return call[api.FileInfo](ctx, c, http.MethodGet, filePath(name, "/file/info", path, options), nil)
}

// ListTree describes what is under a directory, to a depth of 1 or more: by name, and each directory before its entries. It enters no links.
func (c *Client) ListTree(ctx context.Context, name, path string, depth int, options FileOptions) ([]api.FileInfo, error) {
	return call[[]api.FileInfo](ctx, c, http.MethodGet, filePath(name, "/tree", path, options)+"depth="+strconv.Itoa(depth), nil)
}

// MakeDirectory makes a directory and those above it. If it is there already, the error's code is "exists".
func (c *Client) MakeDirectory(ctx context.Context, name, path string, options FileOptions) (api.FileInfo, error) {
	return call[api.FileInfo](ctx, c, http.MethodPost, filePath(name, "/directories", path, options), nil)
}

// MoveFile renames a file or a directory, and makes the directories above its new path. A file that is there is replaced.
func (c *Client) MoveFile(ctx context.Context, name, from, to string, options FileOptions) (api.FileInfo, error) {
	if from == "" {
		return api.FileInfo{}, errNoPath()
	}
	return call[api.FileInfo](ctx, c, http.MethodPost, filePath(name, "/file/move", from, options)+"to="+url.QueryEscape(to), nil)
}

// RemoveFile deletes a file, a link or an empty directory, and with recursive any directory.
func (c *Client) RemoveFile(ctx context.Context, name, path string, recursive bool, options FileOptions) error {
	if path == "" {
		return errNoPath()
	}
	_, err := call[struct{}](ctx, c, http.MethodDelete, filePath(name, "/file", path, options)+"recursive="+strconv.FormatBool(recursive), nil)
	return err
}

// errNoPath keeps a path that was left empty by mistake from meaning the checkout.
func errNoPath() error {
	return sessionproto.Error(problem.New(problem.Invalid, "the path is empty").Next("name a file or a directory"))
}

func (c *Client) download(ctx context.Context, path string) (io.ReadCloser, error) {
	r, err := c.send(ctx, request{method: http.MethodGet, path: path})
	if err != nil {
		return nil, err
	}
	return r, nil
}
