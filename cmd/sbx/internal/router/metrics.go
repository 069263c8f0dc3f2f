package router

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/measure"
	"sbx/cmd/sbx/internal/principal"
)

// getMetrics counts the caller's own workspaces, and adds the router's figures for the operator.
func (r *Router) getMetrics(c *call) {
	ctx := quietly(c.Context())
	all, err := r.listWorkspaces(ctx, c)
	snapshots, snapshotsErr := r.snapshots().list(ctx, c)
	if err := cmp.Or(err, snapshotsErr); err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	var text bytes.Buffer
	measure.WriteCounts(&text, all, len(snapshots))
	r.writeUsageMetrics(ctx, &text, c.who)
	if c.who.Tenant == "" && !c.who.Held() {
		r.writeOwnMetrics(&text)
	}
	c.w.Header().Set("Content-Type", metricsType)
	_, _ = text.WriteTo(c.w) // fails only if the client has gone
}

// writeUsageMetrics gives each node's counters as series of their own. In a sum, a node that is away would look like a reset.
func (r *Router) writeUsageMetrics(ctx context.Context, w io.Writer, who principal.Principal) {
	var series []string
	for _, p := range fanOut(r, func(node string) ([]byte, error) { return r.metricsOf(ctx, node, who) }) {
		for line := range strings.Lines(string(p.value)) {
			if name, rest, ok := strings.Cut(line, "_total{tenant="); ok && p.err == nil {
				series = append(series, fmt.Sprintf("%s_total{node=%q,tenant=%s", name, p.node, rest))
			}
		}
	}
	slices.Sort(series) // the format wants a metric's lines together
	fmt.Fprint(w, strings.Join(series, ""))
}

func (r *Router) metricsOf(ctx context.Context, node string, who principal.Principal) ([]byte, error) {
	reply, err := r.send(ctx, node, get(who, "/v1/metrics"))
	if err != nil {
		return nil, err
	} else if reply.StatusCode != http.StatusOK {
		return nil, refusal(reply)
	}
	defer reply.Body.Close()
	return io.ReadAll(reply.Body)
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
