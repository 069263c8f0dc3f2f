package router

import (
	"context"

	"sbx/pkg/api"
)

const (
	nodeReady   = "ready"
	nodeStopped = "stopped"
	nodeSilent  = "silent"
	nodeLost    = "lost"
)

func (r *Router) describeNodes() (list []api.Node) {
	for _, n := range r.Nodes() {
		state := nodeReady
		switch {
		case n.Lost:
			state = nodeLost
		case n.Stopping:
			state = nodeStopped
		case !n.Live:
			state = nodeSilent
		}
		list = append(list, api.Node{
			Name: n.Name, State: state, Draining: n.Draining, Address: n.Address, Version: n.Version, CPUModel: n.CPUModel, Runtime: n.Runtime,
			HeardAt: n.Heard.UTC(), CPUs: n.CPUs, MemoryBytes: n.MemoryBytes, FreeMemoryBytes: n.FreeMemoryBytes, FreeDiskBytes: n.FreeDiskBytes,
			Workspaces: n.Workspaces, Running: n.Running,
		})
	}
	return list
}

func (r *Router) listNodes(context.Context, *call) ([]api.Node, error) { return r.describeNodes(), nil }
