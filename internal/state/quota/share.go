package quota

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

// askLimit allows for a node that waits for the API server, and then for other nodes.
const askLimit = 45 * time.Second

// A Request is what a daemon tells the node that shares its quota with other nodes. It sends one at a time, and
// admits nothing else until it has the reply. With no More it only says what it uses, so that the rest can be given back.
type Request struct {
	// Work is as for [Fit].
	Work string        `json:"work,omitempty"`
	Used api.Resources `json:"used"`
	More api.Resources `json:"more,omitzero"`
}

type reply struct {
	Refusal *problem.Error `json:"refusal,omitempty"`
}

// Ask sends a request to the state directory's node. shared is false if it has none.
func Ask(ctx context.Context, home layout.Home, req Request) (shared bool, _ error) {
	ctx, cancel := timeouts.Within(ctx, askLimit)
	defer cancel()
	conn, err := unixsock.Dial(ctx, home.ShareSocket())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	var answer reply
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if err = json.NewEncoder(conn).Encode(req); err == nil {
			err = json.NewDecoder(conn).Decode(&answer)
		}
	}
	switch {
	case err != nil:
		return true, problem.New(problem.Unavailable, "the quota holds across a cluster, and this node does not say how much of it is left: %w", err).Next("try again")
	case answer.Refusal != nil:
		return true, answer.Refusal
	}
	return true, nil
}

// Answer is the node's end of [Ask]. The peer is a tenant's process, so its figures are checked.
func Answer(conn net.Conn, decide func(Request) error) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(timeouts.Scale(askLimit))) // fails only if it is closed
	var req Request
	if json.NewDecoder(io.LimitReader(conn, 1<<16)).Decode(&req) != nil {
		return
	}
	err := errors.Join(Check(api.Quota{Max: req.Used}), Check(api.Quota{Max: req.More}))
	if err == nil {
		err = decide(req)
	}
	var answer reply
	if err != nil {
		answer.Refusal = problem.From(err)
	}
	_ = json.NewEncoder(conn).Encode(answer) // the daemon may have given up
}
