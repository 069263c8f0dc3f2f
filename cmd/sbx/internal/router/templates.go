package router

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

const (
	builtIn = "built-in"
	built   = "built"
)

// templates are those that were built from a Dockerfile. Any node can make or fetch the other kinds for itself.
func (r *Router) templates() shelf[api.Template] {
	inLibrary := func(all api.Library, _ principal.Principal) []api.Template { return all.Templates }
	return shelf[api.Template]{r: r, noun: "template", inLibrary: inLibrary, identify: func(t api.Template) (string, time.Time) {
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
	all, err := r.templates().everywhere(ctx, c.who)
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
	err := r.pinUpload(s, &req.Context)
	for word := range strings.FieldsSeq(req.Dockerfile) {
		// That is how a FROM or a COPY --from names another template.
		if name, isTemplate := strings.CutPrefix(strings.TrimPrefix(word, "--from="), "sbx/"); isTemplate && len(s.needs) < 16 {
			err = cmp.Or(err, r.needTemplate(ctx, c.who, s, name))
		}
	}
	before, lookErr := r.templates().find(ctx, owner(c.who), req.Name)
	if err = cmp.Or(err, lookErr); err != nil {
		return api.Template{}, err
	}
	s.Has = append(s.Has, before.nodes...) // they have its steps in their cache
	return place(ctx, r, s, func(node string) (api.Template, error) {
		made, err := ask[api.Template](ctx, r, node, c.sending(req))
		if err == nil {
			r.templates().keepLater(ctx, c.who, node, made.Name)
			// An earlier build would stand in for this one whenever this node is away.
			others := slices.DeleteFunc(slices.Concat(before.nodes, before.outdated, before.away), func(other string) bool { return other == node })
			r.markObsolete(ctx, others, obsolete{Tenant: c.who.Tenant, Kind: "template", Name: made.Name, Until: madeAt(made).Add(-time.Nanosecond)})
		}
		return made, err
	})
}

func (r *Router) needTemplate(ctx context.Context, who principal.Principal, s *site, name string) error {
	if _, everywhere := r.builtIn.Load(name); everywhere || name == "" {
		return nil
	}
	err := r.templates().source(ctx, owner(who), s, name)
	// The search may have taught that.
	if _, everywhere := r.builtIn.Load(name); everywhere {
		return nil
	}
	return err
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
	if tellMissing(ctx, silent); failed != nil {
		return none{}, failed
	}
	if stored, err := r.templates().stored(ctx, c.who, c.name); removed || len(stored) > 0 || err != nil {
		r.markObsolete(ctx, silent, obsolete{Tenant: c.who.Tenant, Kind: "template", Name: c.name, Until: time.Now()})
		return none{}, r.templates().unkeep(ctx, c.who, c.name)
	}
	return none{}, cmp.Or(absent, noNode())
}
