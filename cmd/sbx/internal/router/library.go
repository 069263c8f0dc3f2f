package router

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// The library is the snapshots and built templates in the store. Nodes do the sending and the fetching.

// libraryLimit is how long a list waits for a store that may be away.
const libraryLimit = 3 * time.Second

// noStore is true of the refusal of a node that has none.
func noStore(err error) bool { return problem.Is(err, problem.Conflict) }

func (s shelf[T]) library(ctx context.Context, who principal.Principal, node, verb string, req api.LibraryRequest) (api.Library, error) {
	if node == "" {
		return api.Library{}, noNode()
	}
	req.Kind = s.noun
	return ask[api.Library](ctx, s.r, node, post(owner(who), "/v1/library/"+verb, req))
}

// stored gives what the library has that who may see: all of it, or what has that name.
func (s shelf[T]) stored(ctx context.Context, who principal.Principal, name string) ([]T, error) {
	if s.inLibrary == nil {
		return nil, nil
	}
	limited, cancel := timeouts.Within(ctx, libraryLimit)
	defer cancel()
	all, err := s.library(limited, who, s.r.anyNode(who.Tenant), "list", api.LibraryRequest{Name: name})
	if noStore(err) {
		return nil, nil
	} else if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = problem.New(problem.Unavailable, "the store does not answer").Next("try again when it is back")
	}
	return s.inLibrary(all, who), err
}

// keepLater has a node send what it has just made, which the call does not wait for.
func (s shelf[T]) keepLater(ctx context.Context, who principal.Principal, node, name string) {
	if _, err := s.library(context.WithoutCancel(ctx), who, node, "send", api.LibraryRequest{Name: name, Later: true}); err != nil {
		progress.Notice(ctx, "%s is only on the node %s: %v", name, node, err)
	}
}

func (s shelf[T]) unkeep(ctx context.Context, who principal.Principal, name string) error {
	if s.inLibrary == nil || names.CheckSnapshot(name) != nil {
		return nil
	}
	if _, err := s.library(ctx, who, s.r.anyNode(who.Tenant), "remove", api.LibraryRequest{Name: name}); err != nil && !noStore(err) {
		return problem.New(problem.Unavailable, "the store may still have the %s %s: %v", s.noun, name, err).Next("run this again when the store is back")
	}
	return nil
}

// source has a site prefer the nodes that have something, and bring it to any other. If there is no such thing, the chosen node says so.
func (s shelf[T]) source(ctx context.Context, who principal.Principal, at *site, name string) error {
	f, err := s.findAnywhere(ctx, who, name)
	if err != nil || !f.found {
		if err == nil && len(f.silent) > 0 {
			err = s.missing(name, f.silent)
		}
		return err
	}
	at.Has = f.nodes
	at.needs = append(at.needs, func(ctx context.Context, node string) (err error) {
		if slices.Contains(f.nodes, node) {
			return nil
		}
		req := api.LibraryRequest{Name: name}
		if len(f.nodes) > 0 {
			_, err = s.library(ctx, who, f.nodes[0], "send", req)
		}
		if err == nil || isSilent(err) {
			_, err = s.library(ctx, who, node, "fetch", req)
		}
		if err != nil && len(f.nodes) > 0 && ctx.Err() == nil {
			return unbrought{f.nodes, fmt.Errorf("the %s %s is on %s, and cannot be brought to %s: %w", s.noun, name, nodeList(f.nodes), node, err)}
		}
		return err
	})
	return nil
}

// unbrought is the failure to copy something to a node. The nodes that have it may still do.
type unbrought struct {
	nodes []string
	error
}

func (u unbrought) Unwrap() error { return u.error }

// findAnywhere is find that also looks in the store, if no node has it.
func (s shelf[T]) findAnywhere(ctx context.Context, who principal.Principal, name string) (find[T], error) {
	f, err := s.find(ctx, who, name)
	if err != nil || f.found || name == "" {
		return f, err
	}
	stored, err := s.stored(quietly(ctx), who, name)
	if len(stored) > 0 {
		f.item, f.found = stored[0], true
	} else if err != nil {
		f.silent = append(f.silent, "the store")
	}
	return f, nil
}

// storedSnapshots counts a tenant's in the library, which may be their only copies.
func (r *Router) storedSnapshots(ctx context.Context, tenant string) (int, error) {
	all, err := r.snapshots().stored(quietly(ctx), ownerOf(tenant), "")
	return len(all), err
}

// emptyLibrary comes before the removal of a tenant, while a node still has its key.
func (r *Router) emptyLibrary(ctx context.Context, tenant string) {
	who := ownerOf(tenant)
	snapshots, err := r.snapshots().stored(ctx, who, "")
	for _, s := range snapshots {
		err = cmp.Or(err, r.snapshots().unkeep(ctx, who, s.Name))
	}
	templates, templatesErr := r.templates().stored(ctx, who, "")
	for _, t := range templates {
		err = cmp.Or(err, r.templates().unkeep(ctx, who, t.Name))
	}
	if err = cmp.Or(err, templatesErr); err == nil && len(snapshots)+len(templates) > 0 {
		_, err = ask[none](ctx, r, r.anyNode(tenant), post(who, "/v1/store/prune", none{}))
	}
	if err != nil {
		progress.Notice(ctx, "the store may still have snapshots and templates of %s: %v", tenant, err)
	}
}
