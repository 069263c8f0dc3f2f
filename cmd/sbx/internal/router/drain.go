package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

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
	for seen := map[string]*trouble{}; ; {
		remains, err := ask[[]cluster.Remainder](ctx, r, c.name, get(principal.Principal{}, cluster.RemainsPath))
		if err != nil {
			return api.Drained{}, problem.From(err).Next("it is marked, and is drained when it is back; if it stays away, its workspaces come back from their backups")
		}
		if n, _ := r.cluster.Node(c.name); !n.Draining {
			return api.Drained{}, problem.New(problem.Canceled, "the drain of %s was called off", c.name)
		}
		moving, hopeful := r.stillMoving(c.name, remains, seen)
		if hopeful {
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

// A trouble is a move's last problem, and when it had its first. A problem comes and goes with each try.
type trouble struct {
	problem string
	since   time.Time
}

// stillMoving gives the workspaces that have yet to leave or to arrive, and whether any is worth waiting for. seen has all that ever had to move.
func (r *Router) stillMoving(node string, remains []cluster.Remainder, seen map[string]*trouble) (moving []cluster.Remainder, hopeful bool) {
	here, live, hasTaker := map[string]cluster.Remainder{}, map[string]bool{"": true}, r.canSpill(node)
	for _, m := range remains {
		if id := cluster.WorkspaceName(m.Tenant, m.Name); m.Moves {
			here[id], seen[id] = m, cmp.Or(seen[id], new(trouble))
		}
	}
	for _, n := range r.Nodes() {
		live[n.Name] = n.Live
	}
	for _, id := range slices.Sorted(maps.Keys(seen)) {
		m, stays := here[id]
		if o := r.cluster.Workspaces.Get(id); o != nil && o.Status.Move != nil {
			m.Tenant, m.Name = o.Names()
			if m.Kind, m.Problem = "workspace", cmp.Or(m.Problem, o.Status.Problem); !live[o.Node()] {
				m.Problem = absence(o) + ", and " + o.Node() + " does not answer"
			}
		} else if !stays {
			continue
		}
		t := seen[id]
		if m.Problem != "" {
			t.problem, t.since = m.Problem, cmp.Or(t.since, time.Now())
		}
		// A move that has had no problem is waited for, since a workspace may be of any size.
		if m.Problem = t.problem; !hasTaker {
			m.Problem = "no other node takes work"
		} else if t.problem == "" || time.Since(t.since) < timeouts.Scale(stuckLimit) {
			hopeful = true
		}
		moving = append(moving, m)
	}
	return moving, hopeful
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
