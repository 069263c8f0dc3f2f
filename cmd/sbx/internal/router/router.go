// Package router serves the API for a whole cluster. It checks a token, finds or chooses the node, and passes the call on.
//
// A router keeps nothing that another lacks: consecutive calls may go to different ones, and any may be killed.
package router

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// A Router is one of several that are alike.
type Router struct {
	cluster *cluster.Cluster
	home    layout.Home
	log     *slog.Logger
	began   time.Time
	metrics *metrics.Set

	peers  *peers
	placer *placement.Placer
	shared *shared
	tokens *tokens
	inside inside

	// domain is that of previews and of sandboxes' ports, if there is one.
	domain  string
	gateway api.Gateway
	e2b     *e2b.Front

	// tags has the name of each node by its tag, and builtIn the templates that every node has.
	tags, builtIn sync.Map
	// objectChanges counts the changes to the workspaces' objects.
	objectChanges atomic.Uint64

	// draining ends when the router is told to stop, and with it the calls that could go on for ever.
	draining context.Context
	drain    func()
	// calls counts those under way, with the sessions that an HTTP server forgets.
	calls atomic.Int64
}

// newRouter gives one that works until ctx ends. It must come before the cluster's watches begin.
func newRouter(ctx context.Context, c *cluster.Cluster, home layout.Home, peerTLS func() *tls.Config, adminToken func() string, log *slog.Logger) *Router {
	r := &Router{cluster: c, home: home, log: log, began: time.Now().UTC(), metrics: metrics.NewSet(), placer: placement.New()}
	r.draining, r.drain = context.WithCancel(ctx)
	r.peers = newPeers(peerTLS)
	r.shared = newShared(c, home, log)
	r.tokens = newTokens(r.shared, c, adminToken)
	r.e2b = r.newE2B()
	context.AfterFunc(ctx, r.e2b.Close)
	c.Leases.OnChange(func(name string, lease *cluster.Lease) {
		if lease == nil {
			r.tags.Delete(cluster.Tag(name))
		} else {
			r.tags.Store(cluster.Tag(name), name)
		}
	})
	c.Workspaces.OnChange(func(string, *cluster.Workspace) { r.objectChanges.Add(1) })
	go r.shared.follow(ctx)
	go r.tokens.review(ctx)
	go r.sweepObsolete(ctx)
	go r.peers.watch(ctx, c.Nodes)
	context.AfterFunc(ctx, r.inside.close)
	return r
}

// Nodes lists them by name. One that this router cannot reach is not live.
func (r *Router) Nodes() []cluster.Node {
	nodes := r.cluster.Nodes()
	r.peers.markSilent(nodes)
	return nodes
}

// tagged names the node that a tag stands for.
func (r *Router) tagged(tag string) (node string, known bool) {
	name, known := r.tags.Load(tag)
	node, _ = name.(string)
	return node, known
}

// Tenants gives their names, after the operator's, which is empty.
func (r *Router) Tenants() []string {
	names := []string{""}
	for _, t := range r.cluster.Tenants.List() {
		if t.DeletionTimestamp == nil {
			names = append(names, t.Name)
		}
	}
	return names
}
