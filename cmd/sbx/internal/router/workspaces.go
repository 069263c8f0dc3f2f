package router

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// toWorkspace is the rule for a call that only the workspace's node need understand.
func (r *Router) toWorkspace(c *call) {
	t, err := c.whole()
	var reply *http.Response
	if err == nil {
		reply, err = r.sendToWorkspace(c.Context(), c.name, t) //nolint:bodyclose // relay closes it
	}
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	c.relay(reply)
}

// describing is toWorkspace for a call whose result is the workspace, to which it adds the node.
func (r *Router) describing(c *call) {
	t, err := c.whole()
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	answer(r, c, func(ctx context.Context) (api.Workspace, error) {
		w, node, err := askWorkspace[api.Workspace](ctx, r, c.name, t)
		w.Node = node
		return w, err
	})
}

func (r *Router) getWorkspace(ctx context.Context, c *call) (api.Workspace, error) {
	return r.describe(ctx, c.who, c.name)
}

func (r *Router) describe(ctx context.Context, who principal.Principal, name string) (api.Workspace, error) {
	w, node, err := askWorkspace[api.Workspace](ctx, r, name, get(who, workspacePath(name)))
	if lost, ok := errors.AsType[stranded](err); ok && lost.object != nil {
		return fromObject(lost.object), nil
	}
	w.Node = node
	return w, err
}

// fromObject describes a workspace that no node speaks for.
func fromObject(o *cluster.Workspace) api.Workspace {
	_, name := o.Names()
	w := api.Workspace{
		Name: name, ID: o.Status.ID, Node: o.Node(), State: stateOf(o), CreatedAt: o.CreationTimestamp.UTC(), ExpiresAt: o.Status.ExpiresAt,
		Template: o.Status.Template, CPUs: o.Status.CPUs, MemoryBytes: o.Status.MemoryBytes,
		Labels: map[string]string{}, Volumes: []api.Mount{}, Git: []api.GitState{}, Problem: absence(o),
	}
	if !o.Status.CreatedAt.IsZero() {
		w.CreatedAt = o.Status.CreatedAt
	}
	maps.Copy(w.Labels, labelsOf(o))
	return w
}

// stateOf keeps to the API's states. One that is between nodes sleeps.
func stateOf(o *cluster.Workspace) api.State {
	switch state := o.Status.State; {
	case slices.Contains([]api.State{api.Creating, api.Running, api.Paused, api.Stopped, api.Broken}, state):
		return state
	case o.Status.ID == "":
		return api.Creating
	case o.Status.Backup != nil && o.Status.Backup.Memory:
		return api.Paused
	}
	return api.Stopped
}

// absence says why no node speaks for a workspace.
func absence(o *cluster.Workspace) string {
	text := fmt.Sprintf("its node %s does not answer", o.Node())
	if o.Status.Move != nil {
		text = "it is on its way from the node " + o.Status.Move.From
	}
	if o.Status.Problem != "" {
		text += "; " + o.Status.Problem
	}
	return text
}

func labelsOf(o *cluster.Workspace) map[string]string {
	if o == nil {
		return nil
	}
	return o.Status.Labels
}

// removeWorkspace can give up one whose node is lost, if it is forced.
func (r *Router) removeWorkspace(ctx context.Context, c *call) (none, error) {
	_, _, err := askWorkspace[none](ctx, r, c.name, c.trip())
	lost, isStranded := errors.AsType[stranded](err)
	if !isStranded || lost.object == nil {
		return none{}, err
	}
	if c.URL.Query().Get("force") != "true" {
		return none{}, problem.From(err).Next("its work cannot be checked now; try again later, or give it up with `sbx rm --force %s`", c.name)
	}
	if err := r.cluster.Abandon(ctx, lost.object.Name); err != nil {
		return none{}, err
	}
	waiting, cancel := timeouts.Within(ctx, 5*time.Second)
	defer cancel()
	for r.cluster.Workspaces.Get(lost.object.Name) != nil {
		if !pause(waiting, 50*time.Millisecond) {
			progress.Notice(ctx, "%s goes when its node %s is back, or has been found lost", c.name, lost.node)
			break
		}
	}
	return none{}, nil
}
