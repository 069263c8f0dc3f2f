package router

import (
	"cmp"
	"context"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

const (
	builtIn = "built-in"
	built   = "built"
)

// templates are those that were built from a Dockerfile. Any node can make or fetch the other kinds for itself.
func (r *Router) templates() shelf[api.Template] {
	return shelf[api.Template]{r: r, noun: "template", order: byName(func(t api.Template) string { return t.Name }), identify: func(t api.Template) (string, time.Time) {
		if t.Kind == builtIn {
			r.builtIn.Store(t.Name, true)
		}
		if t.Kind != built {
			return "", time.Time{}
		}
		return t.Name, madeAt(t)
	}}
}

func madeAt(t api.Template) time.Time { return *cmp.Or(t.CreatedAt, new(time.Time)) }

// listTemplates gives the newest of each kind and name.
func (r *Router) listTemplates(ctx context.Context, c *call) (list []api.Template, _ error) {
	all, missing, err := gather[api.Template](ctx, r, c.who, "/v1/templates")
	tellMissing(ctx, missing)
	at := map[[2]string]int{}
	for _, h := range all {
		key := [2]string{h.item.Kind, h.item.Name}
		if i, seen := at[key]; !seen {
			at[key], list = len(list), append(list, h.item)
		} else if madeAt(h.item).After(madeAt(list[i])) {
			list[i] = h.item
		}
	}
	slices.SortStableFunc(list, func(a, b api.Template) int {
		kinds := []string{builtIn, built, "image"}
		if order := slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind); order != 0 || a.Kind == builtIn {
			return order
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return list, err
}

func (r *Router) buildTemplate(ctx context.Context, c *call, req api.BuildRequest) (api.Template, error) {
	s := c.keyed()
	before, err := r.templates().find(ctx, owner(c.who), req.Name)
	if err = cmp.Or(err, r.pinUpload(s, &req.Context)); err != nil {
		return api.Template{}, err
	}
	s.Has = before.nodes // they have its steps in their cache
	return place(ctx, r, s, func(node string) (api.Template, error) { return ask[api.Template](ctx, r, node, c.sending(req)) })
}

// removeTemplate has every node delete it, since each has its own cache of images, and some may have an earlier build.
func (r *Router) removeTemplate(ctx context.Context, c *call) (none, error) {
	var absent, failed error
	var silent []string
	removed := false
	for _, p := range fanOut(r, func(node string) (none, error) { return ask[none](ctx, r, node, c.trip()) }) {
		switch {
		case p.err == nil:
			removed = true
		case problem.Is(p.err, problem.NotFound):
			absent = p.err
		case isSilent(p.err):
			silent = append(silent, p.node)
		default:
			failed = p.err
		}
	}
	if tellMissing(ctx, silent); removed || failed != nil {
		return none{}, failed
	}
	return none{}, cmp.Or(absent, noNode())
}
