package router

import (
	"cmp"
	"context"
	"os"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/base/version"
	"sbx/pkg/api"
)

// These stand for a host's own routes: the cluster answers as one large host.

const metricsType = "text/plain; version=0.0.4"

// anyNode is the same for each call of a tenant, which then needs a daemon on no more nodes than it must. It is empty if none is live.
func (r *Router) anyNode(tenant string) string {
	return append(placement.Rank(r.Nodes(), tenant), "")[0]
}

func nothing[Item any](context.Context, *call) ([]Item, error) { return nil, nil }

func (r *Router) health(c *call) {
	answer(r, c, func(context.Context) (none, error) { return none{}, nil })
}

func (r *Router) openAPI(c *call) {
	c.w.Header().Set("Content-Type", "application/vnd.oai.openapi+json")
	_ = daemon.WriteOpenAPI(c.w) // fails only if the client has gone
}

func (r *Router) describeSelf(_ context.Context, c *call) (api.Daemon, error) {
	return api.Daemon{Version: version.String(), PID: os.Getpid(), StartedAt: r.began, API: "https://" + c.Host}, nil
}

// askAll makes the call of every node.
func askAll[Result any](ctx context.Context, r *Router, c *call) ([]part[Result], error) {
	parts := fanOut(r, func(node string) (Result, error) { return ask[Result](ctx, r, node, c.trip()) })
	good, missing, err := answered(ctx, parts)
	if tellMissing(ctx, missing); err == nil && len(good) == 0 && len(parts) > 0 {
		err = parts[0].err
	}
	return good, err
}

// syncWorkspaces fails unless every node that may have running workspaces has done it.
func (r *Router) syncWorkspaces(ctx context.Context, c *call) (_ none, err error) {
	for _, p := range fanOut(r, func(node string) (none, error) { return ask[none](ctx, r, node, c.trip()) }) {
		if n, _ := r.cluster.Node(p.node); n.Live {
			err = cmp.Or(err, p.err)
		}
	}
	return none{}, err
}

func (r *Router) usage(ctx context.Context, c *call) (api.Usage, error) {
	parts, err := askAll[api.Usage](ctx, r, c)
	sum := api.Usage{Items: []api.UsageItem{}}
	for _, p := range parts {
		sum.Items = append(sum.Items, p.value.Items...)
		sum.StateBytes += p.value.StateBytes
		sum.CacheBytes += p.value.CacheBytes
		sum.FreeBytes += p.value.FreeBytes
	}
	return sum, err
}

func (r *Router) prune(ctx context.Context, c *call) (sum api.Pruned, _ error) {
	parts, err := askAll[api.Pruned](ctx, r, c)
	for _, p := range parts {
		sum.FreedBytes += p.value.FreedBytes
	}
	return sum, err
}

// diagnose has each node's findings under its name. A create can work if it can on any, but the stored state is whole only if it is on all.
func (r *Router) diagnose(ctx context.Context, c *call) (api.Diagnosis, error) {
	all, whole := api.Diagnosis{Checks: []api.Check{}}, true
	for _, p := range fanOut(r, func(node string) (api.Diagnosis, error) { return ask[api.Diagnosis](ctx, r, node, c.trip()) }) {
		if p.err != nil {
			p.value.Checks = []api.Check{{Name: "node", Status: "fail", Detail: p.err.Error(), Remedy: problem.From(p.err).Hint}}
		}
		for _, check := range p.value.Checks {
			check.Name = p.node + ": " + check.Name
			all.Checks = append(all.Checks, check)
		}
		all.OK, whole = all.OK || p.value.OK, whole && p.value.OK
		all.Driver, all.Isolation = cmp.Or(all.Driver, p.value.Driver), cmp.Or(all.Isolation, p.value.Isolation)
	}
	all.OK = all.OK && (whole || c.URL.Query().Get("state") != "true")
	return all, nil
}
