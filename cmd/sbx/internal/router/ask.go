package router

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
)

// A misdirected call has done nothing. node is where it should go, if that is known.
type misdirected struct {
	node string
	error
}

func (m misdirected) Unwrap() error { return m.error }

// silent is the failure of a node that was not reached, and so has done nothing.
type silent struct{ error }

func (s silent) Unwrap() error { return s.error }

func isSilent(err error) bool { return errors.As(err, new(silent)) }

func notAnswering(node string, cause error) error {
	return silent{problem.New(problem.Unavailable, "the node %s does not answer (%v)", node, cause).Next("try again; `sbx node ls` shows the nodes")}
}

func wentAway(node string, cause error) error {
	return problem.New(problem.Unavailable, "the node %s went away before it answered (%v)", node, cause).Next("`sbx ls` shows what came of the command")
}

// send gives a node's reply, of any status but those that ask for another try.
func (r *Router) send(ctx context.Context, node string, t trip) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		n, known := r.cluster.Node(node)
		if !known || n.Address == "" {
			return nil, notAnswering(node, errors.New("it is not in the cluster"))
		}
		reply, err := r.peers.send(ctx, n.Address, t)
		never := errors.As(err, new(unsent))
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil && (never || t.method == http.MethodGet):
			// A connection that was kept may just have been closed.
			if attempt == 0 && t.upload == nil && r.peers.failure(n.Address) == nil {
				continue
			}
			return nil, notAnswering(node, err)
		case err != nil:
			return nil, wentAway(node, err)
		case reply.StatusCode == http.StatusMisdirectedRequest:
			return nil, misdirected{reply.Header.Get(cluster.NodeHeader), refusal(reply)}
		case reply.Header.Get(sessionproto.RetryHeader) == "" || t.upload != nil:
			return reply, nil
		}
		if err := refusal(reply); attempt == 100 || !pause(ctx, 20*time.Millisecond) {
			return nil, notAnswering(node, err)
		}
	}
}

// refusal reads and closes a reply that is a failure.
func refusal(reply *http.Response) error {
	defer reply.Body.Close()
	var line sessionproto.Line[struct{}]
	if text, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<20)); json.Unmarshal(text, &line) != nil || line.Error == nil {
		return fmt.Errorf("a node answered %s", reply.Status)
	}
	return sessionproto.Problem(line.Error)
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func post(who principal.Principal, path string, body any) trip {
	text, _ := json.Marshal(body) // the API's types cannot fail
	return trip{who: who, method: http.MethodPost, path: path, body: text}
}

func get(who principal.Principal, path string) trip {
	return trip{who: who, method: http.MethodGet, path: path}
}

// with gives the trip with another header.
func (t trip) with(name, value string) trip {
	if t.header = t.header.Clone(); t.header == nil {
		t.header = http.Header{}
	}
	if value != "" {
		t.header.Set(name, value)
	}
	return t
}

type replayKey struct{}

// ask makes a call of a node, and reports its progress to ctx.
func ask[Result any](ctx context.Context, r *Router, node string, t trip) (result Result, _ error) {
	if t = t.with("Accept", sessionproto.StreamType); progress.Unseen(ctx) {
		t.header.Set(sessionproto.QuietHeader, "1")
	}
	reply, err := r.send(ctx, node, t)
	if err != nil {
		return result, err
	}
	for _, notice := range reply.Header.Values(sessionproto.NoticeHeader) {
		progress.Notice(ctx, "%s", notice)
	}
	if reply.StatusCode != http.StatusOK {
		return result, refusal(reply)
	}
	defer reply.Body.Close()
	if replayed, ok := ctx.Value(replayKey{}).(func()); ok && reply.Header.Get(sessionproto.ReplayHeader) != "" {
		replayed()
	}
	if n, known := r.cluster.Node(node); known {
		defer r.peers.expect(n.Address)()
	}
	// Only a reply that is read to its end leaves its connection fit for another call.
	defer io.CopyN(io.Discard, reply.Body, 1<<10) //nolint:errcheck // the connection is then closed instead
	for decoder := json.NewDecoder(reply.Body); ; {
		var line sessionproto.Line[Result]
		if reply.Header.Get("Content-Type") == sessionproto.StreamType {
			err = decoder.Decode(&line)
		} else {
			line.Result = new(Result)
			err = decoder.Decode(line.Result)
		}
		switch {
		case err == nil && line.Result != nil:
			return *line.Result, nil
		case ctx.Err() != nil && (err != nil || line.Error != nil):
			return result, context.Cause(ctx)
		case err != nil:
			return result, wentAway(node, err)
		case line.Error != nil:
			return result, sessionproto.Problem(line.Error)
		case line.Progress != nil:
			progress.Report(ctx, progress.Event(*line.Progress))
		}
	}
}

// askList gets every page of a node's list.
func askList[Item any](ctx context.Context, r *Router, node string, who principal.Principal, path string) (all []Item, _ error) {
	for {
		page, err := ask[[]Item](ctx, r, node, get(who, path+"?offset="+strconv.Itoa(len(all))))
		if all = append(all, page...); err != nil || len(page) < sessionproto.MaxPage {
			return all, err
		}
	}
}
