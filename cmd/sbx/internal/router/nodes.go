package router

import (
	"cmp"
	"context"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

const (
	nodeReady   = "ready"
	nodeStopped = "stopped"
	nodeSilent  = "silent"
	nodeLost    = "lost"
)

func (r *Router) describeNodes() (list []api.Node) {
	for _, n := range r.Nodes() {
		state := nodeReady
		switch {
		case n.Lost:
			state = nodeLost
		case n.Stopping:
			state = nodeStopped
		case !n.Live:
			state = nodeSilent
		}
		list = append(list, api.Node{
			Name: n.Name, State: state, Draining: n.Draining, Address: n.Address, Version: n.Version, CPUModel: n.CPUModel, Runtime: n.Runtime,
			HeardAt: n.Heard.UTC(), CPUs: n.CPUs, MemoryBytes: n.MemoryBytes, FreeMemoryBytes: n.FreeMemoryBytes, FreeDiskBytes: n.FreeDiskBytes,
			Workspaces: n.Workspaces, Running: n.Running,
		})
	}
	return list
}

func (r *Router) listNodes(context.Context, *call) ([]api.Node, error) { return r.describeNodes(), nil }

// markDraining returns once this router's own copy shows the change.
func (r *Router) markDraining(ctx context.Context, node string, draining bool) error {
	if _, known := r.cluster.Node(node); !known {
		return problem.New(problem.NotFound, "there is no node named %.260q", node).Next("`sbx node ls` lists them")
	}
	_, err := r.cluster.Leases.Edit(ctx, node, func(l *cluster.Lease) error {
		if _, is := l.Annotations[cluster.DrainAnnotation]; is == draining {
			return cluster.ErrUnchanged
		}
		if delete(l.Annotations, cluster.DrainAnnotation); draining {
			cluster.Annotate(l, cluster.DrainAnnotation, "true")
		}
		return nil
	})
	ctx, cancel := timeouts.Within(ctx, fetchLimit)
	defer cancel()
	for err == nil {
		if n, _ := r.cluster.Node(node); n.Draining == draining || !pause(ctx, 5*time.Millisecond) {
			break
		}
	}
	return err
}

func (r *Router) undrainNode(ctx context.Context, c *call) (none, error) {
	return none{}, r.markDraining(ctx, c.name, false)
}

// drainNode only marks the node and watches. The failover loop chooses where each workspace goes, and the nodes move it.
func (r *Router) drainNode(ctx context.Context, c *call) (api.Drained, error) {
	if err := r.markDraining(ctx, c.name, true); err != nil {
		return api.Drained{}, err
	}
	seen, advanced := map[string]bool{}, time.Now()
	for before := 0; ; {
		remains, err := ask[[]cluster.Remainder](ctx, r, c.name, get(principal.Principal{}, cluster.RemainsPath))
		if err != nil {
			return api.Drained{}, problem.From(err).Next("it is marked, and is drained when it is back; if it stays away, its workspaces come back from their backups")
		}
		if n, _ := r.cluster.Node(c.name); !n.Draining {
			return api.Drained{}, problem.New(problem.Canceled, "the drain of %s was called off", c.name)
		}
		moving := r.stillMoving(remains, seen)
		// A move that reports no problem is waited for, since a workspace may be of any size.
		if len(moving) != before || slices.ContainsFunc(moving, func(m cluster.Remainder) bool { return m.Problem == "" }) {
			before, advanced = len(moving), time.Now()
		}
		if !r.canSpill(c.name) {
			for i := range moving {
				moving[i].Problem = "no other node takes work"
			}
		} else if len(moving) > 0 && time.Since(advanced) < timeouts.Scale(stuckLimit) {
			progress.Report(ctx, progress.Event{Step: "Moving the workspaces off " + c.name, Done: int64(len(seen) - len(moving)), Total: int64(len(seen))})
			if !pause(ctx, 200*time.Millisecond) {
				return api.Drained{}, context.Cause(ctx)
			}
			continue
		}
		return api.Drained{Moved: len(seen) - len(moving), Left: r.left(ctx, c.name, append(moving, slices.DeleteFunc(remains, moves)...))}, nil
	}
}

func moves(m cluster.Remainder) bool { return m.Moves }

// stillMoving gives the workspaces that have yet to leave or to arrive. seen has all that ever had to.
func (r *Router) stillMoving(remains []cluster.Remainder, seen map[string]bool) (moving []cluster.Remainder) {
	here := map[string]bool{}
	for _, m := range remains {
		if id := cluster.WorkspaceName(m.Tenant, m.Name); m.Moves {
			seen[id], here[id], moving = true, true, append(moving, m)
		}
	}
	for id := range seen {
		if o := r.cluster.Workspaces.Get(id); !here[id] && o != nil && o.Status.Move != nil {
			tenant, name := o.Names()
			moving = append(moving, cluster.Remainder{Tenant: tenant, Kind: "workspace", Name: name, Moves: true, Problem: o.Status.Problem})
		}
	}
	return moving
}

func (r *Router) left(_ context.Context, _ string, remains []cluster.Remainder) []api.LeftThing {
	reasons := map[string]string{
		"throwaway": "it ends with its lease or its time limit",
		"volume":    "a volume moves only with a workspace that has it",
		"snapshot":  "it is not in the store",
	}
	left := []api.LeftThing{}
	for _, m := range remains {
		left = append(left, api.LeftThing{Tenant: m.Tenant, Kind: m.Kind, Name: m.Name, Reason: cmp.Or(m.Problem, reasons[m.Kind])})
	}
	return left
}
