package router

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/VictoriaMetrics/metrics"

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

// getMetrics counts the caller's own workspaces, and adds the router's figures for the operator.
func (r *Router) getMetrics(c *call) {
	ctx := quietly(c.Context())
	all, err := r.listWorkspaces(ctx, c)
	snapshots, snapshotsErr := r.snapshots().list(ctx, c)
	if err := cmp.Or(err, snapshotsErr); err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	states, sessions := map[api.State]uint64{}, 0
	for _, w := range all {
		if states[w.State]++; w.Activity != nil {
			sessions += w.Activity.Sessions
		}
	}
	var text bytes.Buffer
	for _, state := range []api.State{api.Creating, api.Running, api.Paused, api.Stopped, api.Broken} {
		metrics.WriteGaugeUint64(&text, fmt.Sprintf(`sbx_workspaces{state=%q}`, state), states[state])
	}
	metrics.WriteGaugeUint64(&text, "sbx_sessions", uint64(sessions))
	metrics.WriteGaugeUint64(&text, "sbx_snapshots", uint64(len(snapshots)))
	if c.who.Tenant == "" && !c.who.Held() {
		r.writeOwnMetrics(&text)
	}
	c.w.Header().Set("Content-Type", metricsType)
	_, _ = text.WriteTo(c.w) // fails only if the client has gone
}

func (r *Router) writeOwnMetrics(w io.Writer) {
	states := map[string]uint64{}
	for _, n := range r.describeNodes() {
		states[n.State]++
	}
	for _, state := range []string{nodeReady, nodeStopped, nodeSilent, nodeLost} {
		metrics.WriteGaugeUint64(w, fmt.Sprintf(`sbx_router_nodes{state=%q}`, state), states[state])
	}
	metrics.WriteGaugeUint64(w, "sbx_router_calls", uint64(r.calls.Load()))
	r.metrics.WritePrometheus(w)
	metrics.WriteProcMetrics(w)
}
