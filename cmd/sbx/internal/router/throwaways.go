package router

import (
	"context"
	"errors"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/desk"
	"sbx/cmd/sbx/internal/placement"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// A throwaway has no object. If its name has no tag either, its node is noted at the name's desk, and failing that found by asking them all.

// note writes where a throwaway is, or with no node reads that.
func (r *Router) note(ctx context.Context, who principal.Principal, name, node string) string {
	for _, home := range placement.Rank(r.Nodes(), who.Tenant+"\x00"+name) {
		if n, err := ask[desk.Note](ctx, r, home, post(who, desk.NotePath+name, desk.Note{Node: node})); !isSilent(err) {
			return n.Node
		}
	}
	return ""
}

// noted names the node that has a throwaway of that name, if the desk knows it.
func (r *Router) noted(ctx context.Context, who principal.Principal, name string) string {
	if names.CheckWorkspace(name) != nil {
		return ""
	}
	node, tagged := r.tagged(cluster.TagOf(name))
	if !tagged {
		node = r.note(ctx, who, name, "")
	}
	if node != "" && r.hasWorkspace(ctx, who, node, name) == nil {
		return node
	}
	return ""
}

func (r *Router) hasWorkspace(ctx context.Context, who principal.Principal, node, name string) error {
	_, err := ask[none](quietly(ctx), r, node, get(who, workspacePath(name)))
	return err
}

// askAround names the node that has a workspace or knows where it is, if any does.
func (r *Router) askAround(ctx context.Context, who principal.Principal, name string) string {
	for _, p := range fanOut(r, func(node string) (none, error) { return none{}, r.hasWorkspace(ctx, who, node, name) }) {
		if moved, ok := errors.AsType[misdirected](p.err); ok && moved.node != "" {
			return moved.node
		} else if p.err == nil {
			r.note(ctx, who, name, p.node)
			return p.node
		}
	}
	return ""
}

func nameTaken(name string) error {
	return problem.New(problem.Exists, "there is already a workspace named %s", name).Next("use it with `sbx ssh %s`, or choose another name", name)
}

// siteName sends a create to the node that has a throwaway of its name, which can tell a repeat from a clash.
// For a throwaway, which has no object to settle a race, it keeps other routers from the name until release.
func (r *Router) siteName(ctx context.Context, who principal.Principal, req api.CreateRequest, s *site) (release func(), err error) {
	release = func() {}
	if names.CheckWorkspace(req.Name) != nil {
		return release, nil
	}
	node, tagged := r.tagged(cluster.TagOf(req.Name))
	switch {
	case req.Lease == "":
		node = r.noted(ctx, owner(who), req.Name)
	case !tagged:
		if release, err = r.claim(ctx, who, "workspace", req.Name); err != nil {
			return nil, err
		}
		node = r.noted(ctx, owner(who), req.Name)
	}
	if node != "" && s.pin(node, "that name") != nil {
		release()
		return nil, nameTaken(req.Name)
	}
	return release, nil
}
