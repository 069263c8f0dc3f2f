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

// left puts the node's snapshots and built templates into the store, and describes what is then only on the node.
func (r *Router) left(ctx context.Context, node string, remains []cluster.Remainder) []api.LeftThing {
	progress.Step(ctx, "Sending the snapshots and templates of %s to the store", node)
	reasons := map[string]string{"throwaway": "it ends with its lease or its time limit", "volume": "a volume moves only with a workspace that has it"}
	left := []api.LeftThing{}
	keep := func(tenant, kind, name string) {
		_, err := ask[none](ctx, r, node, post(ownerOf(tenant), "/v1/library/send", api.LibraryRequest{Kind: kind, Name: name}))
		if err != nil && !problem.Is(err, problem.NotFound) {
			left = append(left, api.LeftThing{Tenant: tenant, Kind: kind, Name: name, Reason: err.Error()})
		}
	}
	for _, m := range remains {
		if m.Kind != "snapshot" {
			left = append(left, api.LeftThing{Tenant: m.Tenant, Kind: m.Kind, Name: m.Name, Reason: cmp.Or(m.Problem, reasons[m.Kind])})
		}
	}
	for _, tenant := range r.Tenants() {
		snapshots, err := askList[api.Snapshot](ctx, r, node, ownerOf(tenant), "/v1/snapshots")
		templates, templatesErr := askList[api.Template](ctx, r, node, ownerOf(tenant), "/v1/templates")
		if err = cmp.Or(err, templatesErr); err != nil {
			left = append(left, api.LeftThing{Tenant: tenant, Kind: "snapshot", Name: "*", Reason: err.Error()})
		}
		for _, s := range snapshots {
			// In the store, nothing would remove these when their time comes.
			if s.Checkpoint || s.ExpiresAt != nil {
				left = append(left, api.LeftThing{Tenant: tenant, Kind: "snapshot", Name: s.Name, Reason: "it goes by itself in time"})
			} else {
				keep(tenant, "snapshot", s.Name)
			}
		}
		for _, t := range templates {
			if t.Kind == built {
				keep(tenant, "template", t.Name)
			}
		}
	}
	return left
}
