package router

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
)

const (
	sweepEvery = time.Second
	// maxObsolete keeps a lease well within what Kubernetes allows for annotations.
	maxObsolete = 500
)

// An obsolete entry stands for a node's copy of a snapshot or a template that has been removed or built again.
// It waits in that node's lease, and so is forgotten when the node leaves the cluster.
type obsolete struct {
	Tenant string `json:"tenant,omitempty"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	// From and Until bound when the copy was made, which spares another thing of the same name.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until"`
}

func obsoleteIn(lease *cluster.Lease) (all []obsolete) {
	if text := lease.Annotations[cluster.ObsoleteAnnotation]; text != "" && json.Unmarshal([]byte(text), &all) != nil {
		return nil
	}
	return all
}

func (r *Router) obsoleteByNode() map[string][]obsolete {
	listed := map[string][]obsolete{}
	for _, lease := range r.cluster.Leases.List() {
		if all := obsoleteIn(lease); len(all) > 0 {
			listed[lease.Name] = all
		}
	}
	return listed
}

func (s shelf[T]) isObsolete(item T, tenant string, listed []obsolete) bool {
	name, made := s.identify(item)
	return slices.ContainsFunc(listed, func(o obsolete) bool {
		return o.Tenant == tenant && o.Kind == s.noun && o.Name == name && !made.Before(o.From) && !made.After(o.Until)
	})
}

func (r *Router) editObsolete(ctx context.Context, node string, edit func([]obsolete) []obsolete) error {
	_, err := r.cluster.Leases.Edit(ctx, node, func(lease *cluster.Lease) error {
		all := edit(obsoleteIn(lease))
		text, err := json.Marshal(all[max(0, len(all)-maxObsolete):])
		if delete(lease.Annotations, cluster.ObsoleteAnnotation); len(all) > 0 {
			cluster.Annotate(lease, cluster.ObsoleteAnnotation, string(text))
		}
		return err
	})
	if problem.Is(err, problem.NotFound) {
		return nil
	}
	return err
}

// markObsolete follows what the call has done already, so its failure is only a notice.
func (r *Router) markObsolete(ctx context.Context, nodes []string, o obsolete) {
	for _, node := range nodes {
		limited, cancel := timeouts.Within(context.WithoutCancel(ctx), fetchLimit)
		err := r.editObsolete(limited, node, func(all []obsolete) []obsolete { return append(all, o) })
		if cancel(); err != nil {
			progress.Notice(ctx, "an old copy of the %s %s may stay on %s: %v", o.Kind, o.Name, nodeList(nodes), err)
			return
		}
	}
}

// sweepObsolete works until ctx ends. Every router does so, and it does no harm if two remove the same.
func (r *Router) sweepObsolete(ctx context.Context) {
	for ctx = quietly(ctx); pause(ctx, sweepEvery); {
		for node, listed := range r.obsoleteByNode() {
			if n, _ := r.cluster.Node(node); n.Live && r.worthAsking(n) == nil {
				r.sweepNode(ctx, node, listed)
			}
		}
	}
}

func (r *Router) sweepNode(ctx context.Context, node string, listed []obsolete) {
	ctx, cancel := timeouts.Within(ctx, time.Minute)
	defer cancel()
	var done []obsolete
	for _, o := range listed {
		sweep := r.snapshots().sweep
		if o.Kind == r.templates().noun {
			sweep = r.templates().sweep
		}
		if err := sweep(ctx, node, o); err == nil || problem.Is(err, problem.NotFound) {
			done = append(done, o)
		} else if isSilent(err) {
			break
		}
	}
	if len(done) > 0 {
		// If this fails, the next sweep finds nothing to remove, and tries it again.
		_ = r.editObsolete(ctx, node, func(all []obsolete) []obsolete {
			return slices.DeleteFunc(all, func(o obsolete) bool { return slices.ContainsFunc(done, o.equals) })
		})
	}
}

func (o obsolete) equals(other obsolete) bool {
	return o.Tenant == other.Tenant && o.Kind == other.Kind && o.Name == other.Name && o.From.Equal(other.From) && o.Until.Equal(other.Until)
}

func (s shelf[T]) sweep(ctx context.Context, node string, o obsolete) error {
	items, err := askList[T](ctx, s.r, node, ownerOf(o.Tenant), s.path())
	if slices.ContainsFunc(items, func(item T) bool { return s.isObsolete(item, o.Tenant, []obsolete{o}) }) {
		err = cmp.Or(err, s.removeFrom(ctx, ownerOf(o.Tenant), node, o.Name))
	}
	return err
}
