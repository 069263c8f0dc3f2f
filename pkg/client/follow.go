package client

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"strconv"

	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// RunProcess starts a background command and follows it from its start, as FollowProcess does.
// The workspace forgets it once a follower has been told of its end.
func (c *Client) RunProcess(ctx context.Context, name string, req api.ProcessRequest) iter.Seq2[api.ProcessEvent, error] {
	return follow(ctx, c, name, request{method: http.MethodPost, path: workspacePath(name, "/processes/run"), body: req}, processEnd)
}

// FollowProcess yields a background command, then the output that is kept and that no follower has been sent, and last its exit.
// None is lost: a slow loop holds the command up, as a pipe would. Leaving the loop leaves the command running.
func (c *Client) FollowProcess(ctx context.Context, name string, id int) iter.Seq2[api.ProcessEvent, error] {
	return follow(ctx, c, name, request{method: http.MethodGet, path: workspacePath(name, "/processes/"+strconv.Itoa(id)+"/events")}, processEnd)
}

func processEnd(e api.ProcessEvent) (bool, *api.Error) { return e.Exit != nil, e.Error }

// follow yields a reply's lines, until outcome finds one to be the last or a failure.
func follow[Event any](ctx context.Context, c *Client, name string, req request, outcome func(Event) (last bool, failure *api.Error)) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		var none Event
		r, err := c.send(ctx, req)
		if err != nil {
			yield(none, err)
			return
		}
		defer r.Close()
		for decoder := json.NewDecoder(r); ; {
			var event Event
			err := decoder.Decode(&event)
			last, failure := outcome(event)
			if err != nil || failure != nil && ctx.Err() != nil {
				yield(none, sessionproto.Explain(ctx, name, sessionproto.ErrLost))
				return
			}
			if failure != nil {
				yield(none, failure)
				return
			}
			if !yield(event, nil) || last {
				return
			}
		}
	}
}
