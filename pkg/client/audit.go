package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"sbx/pkg/api"
)

// Audit passes the events of a workspace's audit log from since on to each,
// oldest first. The workspace may have been removed. With follow it goes on
// until ctx ends or the workspace is removed.
func (c *Client) Audit(ctx context.Context, name string, since time.Time, follow bool, each func(api.AuditEvent) error) error {
	query := url.Values{"since": {since.UTC().Format(time.RFC3339Nano)}, "follow": {strconv.FormatBool(follow)}}
	reply, err := c.send(ctx, request{method: http.MethodGet, path: workspacePath(name, "/audit?"+query.Encode())})
	if err != nil {
		return err
	}
	defer reply.Close()
	for decoder := json.NewDecoder(reply); ; {
		var e api.AuditEvent
		switch err := decoder.Decode(&e); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return c.lost(err)
		}
		if err := each(e); err != nil {
			return err
		}
	}
}
