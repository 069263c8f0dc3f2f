package router

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

func (r *Router) removed(ctx context.Context, c *call) ([]held[api.RemovedWorkspace], error) {
	all, missing, err := gather[api.RemovedWorkspace](ctx, r, c.who, "/v1/removed")
	tellMissing(ctx, missing)
	slices.SortStableFunc(all, func(a, b held[api.RemovedWorkspace]) int {
		return cmp.Or(a.item.RemovedAt.Compare(b.item.RemovedAt), strings.Compare(a.item.ID, b.item.ID))
	})
	return all, err
}

func (r *Router) listRemoved(ctx context.Context, c *call) (list []api.RemovedWorkspace, _ error) {
	all, err := r.removed(ctx, c)
	for _, h := range all {
		list = append(list, h.item)
	}
	return list, err
}

// undelete goes to the node of the last that had the name.
func (r *Router) undelete(ctx context.Context, c *call, req api.UndeleteRequest) (api.Workspace, error) {
	all, err := r.removed(ctx, c)
	if err != nil {
		return api.Workspace{}, err
	}
	var node string
	for _, h := range all {
		if h.item.ID == c.name || h.item.Name == c.name {
			node = h.node
		}
	}
	// A repeat finds it back already, and only that node has the first result.
	if name, _, _ := strings.Cut(c.name, "."); c.Header.Get(sessionproto.KeyHeader) != "" {
		back, _ := r.Locate(ctx, c.who, cmp.Or(req.As, name))
		node = cmp.Or(back, node)
	}
	return place(ctx, r, &site{node: cmp.Or(node, r.anyNode(c.who.Tenant))}, func(node string) (api.Workspace, error) {
		w, err := ask[api.Workspace](ctx, r, node, c.sending(req))
		w.Node = node
		return w, err
	})
}
