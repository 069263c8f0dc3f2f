package cluster

import (
	"slices"

	"sbx/e2e/internal/clusterrig"
)

// A fault lasts until its round mends the cluster.
type fault struct {
	name string
	// harmless says that running workspaces stay reachable, and routerDown that they do so only through the other router.
	harmless, routerDown bool
	// failsOver says that the node's workspaces must come back elsewhere.
	failsOver bool
	inject    func(r *round, node *clusterrig.Pod)
}

// faults are injected in this order, so those that need the API server come first.
var faults = []fault{
	{name: "move", inject: func(r *round, node *clusterrig.Pod) {
		next := r.Nodes[(slices.Index(r.Nodes, node)+1+r.random.IntN(len(r.Nodes)-1))%len(r.Nodes)]
		r.Kubectl("patch", "workspace", r.victim.object(), "--type=merge", "--patch", `{"spec": {"nodeName": "`+next.Name+`"}}`)
	}},
	{name: "replace-pod", inject: func(_ *round, node *clusterrig.Pod) {
		node.Stop()
		node.Launch()
	}},
	{name: "crash-node", inject: func(r *round, node *clusterrig.Pod) {
		r.killed[node.Name] = true
		node.Kill()
		node.Launch()
	}},
	{name: "kill-node", failsOver: true, inject: func(r *round, node *clusterrig.Pod) {
		r.killed[node.Name] = true
		node.Kill()
	}},
	{name: "lose-node", failsOver: true, inject: func(r *round, node *clusterrig.Pod) {
		// A host that is gone resets no connection.
		r.killed[node.Name], r.lost[node.Name] = true, true
		r.Isolate(node)
		node.Lose()
	}},
	{name: "cut-node", failsOver: true, inject: func(r *round, node *clusterrig.Pod) { r.Isolate(node) }},
	{name: "cut-node-from-api", failsOver: true, inject: func(r *round, node *clusterrig.Pod) { r.Cut(node, r.API) }},
	// The node and a router go on serving the old copy, while the rest of the cluster starts a new one.
	{name: "split", failsOver: true, inject: func(r *round, node *clusterrig.Pod) {
		rest := slices.DeleteFunc(slices.Concat(r.Routers, r.Nodes, []*clusterrig.Pod{r.API}), func(p *clusterrig.Pod) bool { return p == node || p == r.router })
		r.Cut(node, rest...)
		r.Cut(r.router, r.API)
	}},
	{name: "kill-router", harmless: true, routerDown: true, inject: func(r *round, _ *clusterrig.Pod) { r.router.Kill() }},
	{name: "cut-router", harmless: true, routerDown: true, inject: func(r *round, _ *clusterrig.Pod) { r.Isolate(r.router) }},
	{name: "kill-s3", harmless: true, inject: func(r *round, _ *clusterrig.Pod) { r.S3.Kill() }},
	{name: "cut-s3", harmless: true, inject: func(r *round, _ *clusterrig.Pod) { r.Isolate(r.S3) }},
	{name: "kill-api", harmless: true, inject: func(r *round, _ *clusterrig.Pod) { r.API.Kill() }},
	{name: "cut-api", harmless: true, inject: func(r *round, _ *clusterrig.Pod) { r.Isolate(r.API) }},
}
