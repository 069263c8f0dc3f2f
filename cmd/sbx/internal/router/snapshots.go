package router

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/pkg/api"
)

func (r *Router) snapshots() shelf[api.Snapshot] {
	return shelf[api.Snapshot]{
		r: r, noun: "snapshot",
		identify: func(s api.Snapshot) (string, time.Time) { return s.Name, s.CreatedAt },
		inLibrary: func(all api.Library, who principal.Principal) []api.Snapshot {
			return slices.DeleteFunc(all.Snapshots, func(s api.Snapshot) bool { return !who.Covers(s.Workspace, s.Labels) })
		},
		order: func(a, b api.Snapshot) int {
			return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), strings.Compare(a.Name, b.Name))
		},
	}
}

func (r *Router) createSnapshot(ctx context.Context, c *call, req api.SnapshotRequest) (api.Snapshot, error) {
	var inUse find[api.Snapshot]
	// A name that the node makes up has the workspace's in it.
	if names.CheckSnapshot(req.Name) == nil {
		f, release, err := r.snapshots().reserve(ctx, c.who, req.Name)
		if inUse = f; err != nil {
			return api.Snapshot{}, err
		}
		defer release()
	}
	return follow(ctx, r, c.name, c.sending(req), func(node string, t trip) (api.Snapshot, error) {
		// The node that has one of that name can tell a repeat from a clash.
		if inUse.found && !slices.Contains(inUse.nodes, node) {
			return api.Snapshot{}, r.snapshots().taken(req.Name)
		}
		made, err := ask[api.Snapshot](ctx, r, node, t)
		if err == nil {
			r.snapshots().keepLater(ctx, c.who, node, made.Name)
		}
		return made, err
	})
}

func (r *Router) restore(ctx context.Context, c *call, req api.RestoreRequest) (api.Restored, error) {
	return follow(ctx, r, c.name, c.sending(req), func(node string, t trip) (restored api.Restored, err error) {
		s := new(site)
		if err = r.snapshots().source(ctx, c.who, s, req.Snapshot); err == nil {
			err = s.supply(ctx, node)
		}
		if err == nil {
			restored, err = ask[api.Restored](ctx, r, node, t)
		}
		if restored.Workspace.Node = node; err == nil {
			r.snapshots().keepLater(ctx, c.who, node, restored.Kept.Name)
		}
		return restored, err
	})
}

// toSnapshot is the rule for a call that any node with the snapshot can serve.
func (r *Router) toSnapshot(c *call) {
	ctx, s := c.Context(), new(site)
	t, err := c.whole()
	if err == nil {
		err = r.snapshots().source(ctx, c.who, s, c.name)
	}
	if len(s.Has) > 0 {
		s.node = s.Has[0]
	}
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	r.relayPlaced(c, s, t)
}

// toAnyNode is the rule for a call that every node answers alike.
func (r *Router) toAnyNode(c *call) {
	t, err := c.whole()
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	r.relayPlaced(c, &site{node: r.anyNode(c.who.Tenant)}, t)
}

func (r *Router) relayPlaced(c *call, s *site, t trip) {
	reply, err := place(c.Context(), r, s, func(node string) (*http.Response, error) {
		return r.send(c.Context(), node, t)
	})
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	c.relay(reply)
}

func (r *Router) importArchive(c *call) {
	t, err := c.whole()
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	answer(r, c, func(ctx context.Context) (api.Snapshot, error) { return r.importSnapshot(ctx, c, t) })
}

func (r *Router) importFromStore(ctx context.Context, c *call, req api.ImportRequest) (api.Snapshot, error) {
	return r.importSnapshot(ctx, c, c.sending(req))
}

// importSnapshot learns the name only from the result, and so undoes an import whose name is in use on another node.
func (r *Router) importSnapshot(ctx context.Context, c *call, t trip) (api.Snapshot, error) {
	node, err := r.choose(new(site))
	if err != nil {
		return api.Snapshot{}, err
	}
	made, err := ask[api.Snapshot](ctx, r, node, t)
	if err != nil {
		return made, err
	}
	shelf, ctx := r.snapshots(), context.WithoutCancel(ctx)
	release, err := r.claim(ctx, c.who, shelf.noun, made.Name)
	if err == nil {
		defer release()
		var all []held[api.Snapshot]
		all, err = shelf.everywhere(quietly(ctx), owner(c.who))
		if slices.ContainsFunc(all, func(h held[api.Snapshot]) bool { return h.item.Name == made.Name && h.node != node }) {
			err = shelf.taken(made.Name)
		}
	}
	if err != nil {
		return made, cmp.Or(shelf.removeFrom(ctx, owner(c.who), node, made.Name), err)
	}
	shelf.keepLater(ctx, c.who, node, made.Name)
	return made, nil
}
