package router

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

const (
	// fetchLimit is how long a read waits for the API server before it makes do without.
	fetchLimit = 2 * time.Second
	// moveLimit is how long a call follows a workspace that is on its way between nodes.
	moveLimit = time.Minute
)

// A whereabouts is where a workspace is thought to be. A throwaway has no object.
type whereabouts struct {
	node   string
	object *cluster.Workspace
}

func workspacePath(name string) string { return "/v1/workspaces/" + url.PathEscape(name) }

// Locate names the node that has a workspace.
func (r *Router) Locate(ctx context.Context, who principal.Principal, name string) (node string, _ error) {
	at, err := r.locate(ctx, who, name, false)
	return at.node, err
}

// locate tries what is cheap first: the watched copy, the name's tag, its desk, the API server, and then every node. With fresh, the copy comes after the API server.
func (r *Router) locate(ctx context.Context, who principal.Principal, name string, fresh bool) (whereabouts, error) {
	// With a dot, it would name another tenant's object.
	if err := names.CheckWorkspace(name); err != nil {
		return whereabouts{}, err
	}
	if who.Workspace != "" && who.Workspace != name {
		return whereabouts{}, names.NoWorkspace(name)
	}
	id := cluster.WorkspaceName(who.Tenant, name)
	object := r.cluster.Workspaces.Get(id)
	tagged, hasTag := r.tagged(cluster.TagOf(name))
	// The desk comes before the API server, which may be away.
	if object == nil && !hasTag && !fresh {
		if node := r.noted(ctx, who, name); node != "" {
			return whereabouts{node: node}, nil
		}
	}
	if fresh || object == nil && !hasTag {
		if fetched, err := r.fetchWorkspace(ctx, id); err == nil || problem.Is(err, problem.NotFound) {
			object = fetched
		}
	}
	switch {
	case object != nil:
		return whereabouts{object.Node(), object}, nil
	case hasTag:
		return whereabouts{node: tagged}, nil
	}
	if node := r.askAround(ctx, who, name); node != "" {
		return whereabouts{node: node}, nil
	}
	if ctx.Err() != nil {
		return whereabouts{}, context.Cause(ctx)
	}
	return whereabouts{}, names.NoWorkspace(name)
}

func (r *Router) fetchWorkspace(ctx context.Context, id string) (*cluster.Workspace, error) {
	ctx, cancel := timeouts.Within(ctx, fetchLimit)
	defer cancel()
	return r.cluster.Workspaces.Fetch(ctx, id)
}

// stranded is the failure of a call on a workspace whose node was not reached.
type stranded struct {
	whereabouts
	error
}

func (s stranded) Unwrap() error { return s.error }

// follow makes a call on a workspace's node, and again wherever it turns out to have gone.
func follow[Result any](ctx context.Context, r *Router, name string, t trip, send func(node string, t trip) (Result, error)) (result Result, _ error) {
	at, err := r.locate(ctx, t.who, name, false)
	giveUp := time.Now().Add(timeouts.Scale(moveLimit))
	for tries := 0; err == nil; tries++ {
		if at.node == "" && !t.who.Covers(name, labelsOf(at.object)) {
			return result, names.NoWorkspace(name)
		} else if at.node == "" {
			err = misdirected{error: problem.New(problem.Unavailable, "%s has no node yet", name).Next("`sbx node ls` shows whether any takes work")}
		} else {
			result, err = send(at.node, t.fenced(at.object))
		}
		moved, wasMisdirected := errors.AsType[misdirected](err)
		if !wasMisdirected && !isSilent(err) || t.spent() {
			break
		}
		if moved.node != "" && moved.node != at.node && tries < 3 {
			at, err = whereabouts{node: moved.node}, nil
			continue
		}
		now, lookErr := r.locate(ctx, t.who, name, true)
		switch {
		case lookErr != nil && (wasMisdirected || at.object != nil):
			return result, lookErr
		case !wasMisdirected && (lookErr != nil || now.node == at.node || tries > 3):
			return result, r.strand(t.who, name, at, err)
		case time.Now().After(giveUp):
			return result, problem.From(err)
		case wasMisdirected && now.object == nil && now.node == at.node && tries > 3:
			return result, names.NoWorkspace(name)
		case now.node == at.node || tries > 3:
			if !pause(ctx, 100*time.Millisecond) {
				return result, context.Cause(ctx)
			}
		}
		at, err = now, nil
	}
	return result, err
}

// strand explains a node's silence, but not to a token that could not have seen the workspace.
func (r *Router) strand(who principal.Principal, name string, at whereabouts, cause error) error {
	if !who.Covers(name, labelsOf(at.object)) {
		return names.NoWorkspace(name)
	}
	next := "try again; `sbx node ls` shows the nodes"
	if at.object != nil && at.object.Status.Backup != nil {
		next = "try again; if the node stays away, the workspace comes back on another from its last backup"
	}
	return stranded{at, problem.New(problem.Unavailable, "%s cannot be reached: %v", name, cause).Next("%s", next)}
}

func (t trip) fenced(object *cluster.Workspace) trip {
	if object != nil {
		t = t.with(cluster.FenceHeader, "")
		object.Attach(t.header)
	}
	return t
}

// askWorkspace is ask at a workspace's node, which it also names.
func askWorkspace[Result any](ctx context.Context, r *Router, name string, t trip) (result Result, node string, err error) {
	result, err = follow(ctx, r, name, t, func(at string, t trip) (Result, error) {
		node = at
		return ask[Result](ctx, r, at, t)
	})
	return result, node, err
}

func (r *Router) sendToWorkspace(ctx context.Context, name string, t trip) (*http.Response, error) {
	return follow(ctx, r, name, t, func(node string, t trip) (*http.Response, error) { return r.send(ctx, node, t) })
}
