package router

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

const (
	// spillWidth is how many forks are on their way at once.
	spillWidth = 4
	// stuckLimit is how long a move may report a problem before it is given up.
	stuckLimit = 15 * time.Second
)

// fork keeps the children with their parent, whose memory and disk they share. If they cannot all run there,
// they are made there asleep, which is still one capture and one commit, and those with no room are moved.
func (r *Router) fork(ctx context.Context, c *call, req api.ForkRequest) ([]api.Workspace, error) {
	children, node, err := askWorkspace[[]api.Workspace](ctx, r, c.name, c.sending(req))
	// A repeat of one that spilled differs from the request that its node has on record.
	repeat := problem.Is(err, problem.Conflict) && c.Header.Get(sessionproto.KeyHeader) != ""
	if (lacksRoom(err) || repeat) && !req.Paused && !req.Branch && req.BranchPrefix == "" && r.canSpill(node) {
		req.Paused = true
		if asleep, node, again := askWorkspace[[]api.Workspace](ctx, r, c.name, c.sending(req)); again == nil {
			return r.spill(ctx, c.who, node, asleep, repeat)
		}
	}
	for i := range children {
		children[i].Node = node
	}
	return children, err
}

func (r *Router) canSpill(from string) bool {
	return slices.ContainsFunc(r.Nodes(), func(n cluster.Node) bool { return n.Live && !n.Draining && n.Name != from })
}

// spill starts all the children, or removes them. Those of a repeat stay, since they may have been worked in.
func (r *Router) spill(ctx context.Context, who principal.Principal, from string, children []api.Workspace, repeat bool) ([]api.Workspace, error) {
	progress.Notice(ctx, "the node %s has no room for them all, so some forks go to other nodes", from)
	started := make([]api.Workspace, len(children))
	var done atomic.Int64
	starting, running := errgroup.WithContext(ctx)
	starting.SetLimit(spillWidth)
	for i, child := range children {
		starting.Go(func() (err error) {
			started[i], err = r.startAnywhere(quietly(running), who, child.Name)
			progress.Report(ctx, progress.Event{Step: "Starting the forks", Done: done.Add(1), Total: int64(len(children))})
			return err
		})
	}
	err := starting.Wait()
	if err == nil {
		return started, nil
	} else if repeat {
		return nil, err
	}
	undoing, cancel := timeouts.Within(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	for _, child := range children {
		remove := trip{who: owner(who), method: http.MethodDelete, path: workspacePath(child.Name) + "?force=true"}
		if _, _, err := askWorkspace[none](quietly(undoing), r, child.Name, remove); err != nil && !problem.Is(err, problem.NotFound) {
			progress.Notice(ctx, "%s could not be removed again: %v", child.Name, err)
		}
	}
	return nil, err
}

// startAnywhere starts a workspace, and moves it on for as long as its node has no room.
func (r *Router) startAnywhere(ctx context.Context, who principal.Principal, name string) (api.Workspace, error) {
	s := new(site)
	for {
		w, node, err := askWorkspace[api.Workspace](ctx, r, name, post(who, workspacePath(name)+"/start", none{}))
		if w.Node = node; !lacksRoom(err) || len(s.Not) == maxTries {
			return w, err
		}
		r.placer.Refused(node)
		from, _ := r.cluster.Node(node)
		s.Not, s.CPUModel, s.Runtime = append(s.Not, node), from.CPUModel, from.Runtime
		next, none := r.choose(s)
		// On any other kind of node a fork would lose its processes.
		if to, _ := r.cluster.Node(next); none != nil || to.CPUModel != from.CPUModel || to.Runtime != from.Runtime {
			return w, err
		}
		if err := r.move(ctx, cluster.WorkspaceName(who.Tenant, name), next); err != nil {
			return w, err
		}
	}
}

// move asks the nodes to take a workspace to another, and waits for that.
func (r *Router) move(ctx context.Context, id, node string) error {
	asked, err := r.cluster.Workspaces.Edit(ctx, id, func(o *cluster.Workspace) error {
		o.Spec.NodeName = node
		return nil
	})
	for troubled := (time.Time{}); err == nil; {
		if !pause(ctx, 50*time.Millisecond) {
			return context.Cause(ctx)
		}
		o := r.cluster.Workspaces.Get(id)
		switch {
		case o != nil && o.Generation >= asked.Generation && o.Status.Node == o.Spec.NodeName:
			return nil
		case o != nil && o.Status.Problem == "" && slices.ContainsFunc(r.Nodes(), func(n cluster.Node) bool { return n.Live && n.Name == o.Node() }):
		case troubled.IsZero():
			troubled = time.Now()
		case time.Since(troubled) > timeouts.Scale(stuckLimit):
			o = cmp.Or(o, asked)
			return problem.New(problem.Unavailable, "%s could not move to the node %s: %s", id, node, cmp.Or(o.Status.Problem, "a node does not answer")).Next("choose a smaller --count")
		}
	}
	return err
}
