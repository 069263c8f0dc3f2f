package router

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// lasting gives the objects of the workspaces that who may see, and that have been made.
func (r *Router) lasting(who principal.Principal) map[string]*cluster.Workspace {
	objects := map[string]*cluster.Workspace{}
	for _, o := range r.cluster.Workspaces.List() {
		if tenant, name := o.Names(); tenant == who.Tenant && o.Status.ID != "" && who.Covers(name, labelsOf(o)) {
			objects[name] = o
		}
	}
	return objects
}

func (r *Router) listWorkspaces(ctx context.Context, c *call) ([]api.Workspace, error) {
	all, missing, err := gather[api.Workspace](ctx, r, c.who, "/v1/workspaces")
	if err != nil {
		return nil, err
	}
	tellMissing(ctx, missing)
	objects, byName := r.lasting(c.who), map[string]api.Workspace{}
	for _, h := range all {
		o := objects[h.item.Name]
		if _, twice := byName[h.item.Name]; !r.cluster.Stale(c.who.Tenant, h.node, h.item) && (!twice || o != nil && o.Node() == h.node) {
			h.item.Node = h.node
			byName[h.item.Name] = h.item
		}
	}
	maps.DeleteFunc(objects, func(name string, _ *cluster.Workspace) bool { return byName[name].Name != "" })
	list := append(slices.Collect(maps.Values(byName)), r.unlisted(ctx, c.who, objects, missing)...)
	slices.SortFunc(list, func(a, b api.Workspace) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// unlisted describes the workspaces that have an object and that no node listed.
func (r *Router) unlisted(ctx context.Context, who principal.Principal, objects map[string]*cluster.Workspace, missing []string) (list []api.Workspace) {
	ctx, cancel := timeouts.Within(quietly(ctx), 2*fetchLimit)
	defer cancel()
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(fanWidth)
	for name, o := range objects {
		asking.Go(func() error {
			w, err := fromObject(o), error(nil)
			// Otherwise it has just been made, removed or moved, and only asking tells which.
			if _, known := r.cluster.Node(o.Node()); known && o.Status.Move == nil && !slices.Contains(missing, o.Node()) {
				var now api.Workspace
				if now, err = r.describe(ctx, who, name); err == nil {
					w = now
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if !problem.Is(err, problem.NotFound) && !problem.Is(err, problem.Forbidden) {
				list = append(list, w)
			}
			return nil
		})
	}
	_ = asking.Wait() // there are no errors
	return list
}
