package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"sync/atomic"

	"sbx/internal/base/progress"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// An upload is a body that can be read only once. So none of it is read until
// the daemon asks for it, and a request that is refused before can be sent again.
type upload struct {
	from   io.Reader
	wanted chan bool
	begun  bool
	// failure is the reader's, which explains whatever the daemon then says.
	failure atomic.Pointer[error]
}

func (u *upload) answer(wanted bool) {
	select {
	case u.wanted <- wanted:
	default:
	}
}

func (u *upload) Read(p []byte) (int, error) {
	if !u.begun && !<-u.wanted {
		return 0, io.ErrClosedPipe
	}
	u.begun = true
	n, err := u.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failure.Store(&err)
	}
	return n, err
}

func (u *upload) send(out *http.Request, conn connection) {
	out.Body, out.ContentLength, out.TransferEncoding = io.NopCloser(u), -1, []string{"chunked"}
	out.Header.Set("Expect", "100-continue")
	if out.Write(conn) != nil {
		_ = conn.CloseWrite() // the daemon finds the body cut short, and undoes the call
	}
}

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
