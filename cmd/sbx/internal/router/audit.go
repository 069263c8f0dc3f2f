package router

import (
	"context"
	"errors"
	"io"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// audit also finds the log of a workspace that has been removed, which stays on its last node.
func (r *Router) audit(c *call) {
	ctx := c.Context()
	reply, err := r.sendToWorkspace(ctx, c.name, c.trip()) //nolint:bodyclose // relay closes it
	if problem.Is(err, problem.NotFound) {
		var latest part[time.Time]
		for _, p := range fanOut(r, func(node string) (time.Time, error) { return r.lastAudited(ctx, node, c) }) {
			if p.err == nil && p.value.After(latest.value) {
				latest = p
			}
		}
		if latest.node != "" {
			reply, err = r.send(ctx, latest.node, c.trip()) //nolint:bodyclose // relay closes it
		}
	}
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	c.relay(reply)
}

func (r *Router) lastAudited(ctx context.Context, node string, c *call) (last time.Time, _ error) {
	reply, err := r.send(ctx, node, get(c.who, workspacePath(c.name)+"/audit"))
	if err != nil {
		return last, err
	}
	defer reply.Body.Close()
	for e, err := range lines[api.AuditEvent](reply.Body) {
		if err != nil && !errors.Is(err, io.EOF) {
			return last, err
		} else if err == nil {
			last = e.Time
		}
	}
	return last, nil
}
