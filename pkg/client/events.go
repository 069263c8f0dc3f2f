package client

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Events yields every workspace and snapshot, then [api.EventSynced], and then
// each change. It wakes no workspace and keeps none awake. It ends with an
// error, when ctx ends or the daemon goes; a new call starts from the present state.
func (c *Client) Events(ctx context.Context, req api.EventsRequest) iter.Seq2[api.Event, error] {
	path := "/v1/events"
	if req.Measure {
		path += "?measure=true"
	}
	return func(yield func(api.Event, error) bool) {
		r, err := c.send(ctx, request{method: http.MethodGet, path: path})
		if err != nil {
			yield(api.Event{}, err)
			return
		}
		defer r.Close()
		for decoder := json.NewDecoder(r); ; {
			var event api.Event
			if err := decoder.Decode(&event); err != nil {
				if err = context.Cause(ctx); err == nil {
					err = sessionproto.Error(problem.New(problem.Unavailable, "the daemon ended the event stream").Next("ask for it again"))
				}
				yield(api.Event{}, err)
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}
