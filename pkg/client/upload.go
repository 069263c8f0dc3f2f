package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path/filepath"

	"sbx/internal/base/progress"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Stage copies a file or a tree of this machine to the daemon's, and gives its path there, for use in
// a request. It is deleted when ctx ends. The same name gives the same path, unless that is in use.
func (c *Client) Stage(ctx context.Context, name, local string) (string, error) {
	if _, err := filecopy.CheckSource(local); err != nil {
		return "", sessionproto.Error(err)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		w.CloseWithError(filecopy.Pack(progress.With(ctx, func(e progress.Event) { c.report(api.Progress(e)) }), w, local))
	}()
	base := filepath.Base(local)
	reply, err := c.send(ctx, request{method: http.MethodPost, path: "/v1/uploads/" + segment(name) + "?base=" + url.QueryEscape(base), upload: r})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { reply.Close() })
	var staged api.Upload
	err = json.NewDecoder(reply).Decode(&staged)
	return staged.Path, err
}
