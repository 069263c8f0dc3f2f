package daemon

import (
	"context"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// nodeRoutes are served by a cluster's routers. They are here for the OpenAPI document, and for a clear refusal.
func (d *daemon) nodeRoutes() []handler {
	alone := problem.New(problem.Conflict, "this is a single host, which has no nodes").Next("set SBX_HOST to the address of a cluster")
	return []handler{
		listing(d, func() ([]api.Node, error) { return nil, alone }).as("GET /v1/nodes", "listNodes", "List a cluster's nodes", reads),
		named(d, func(context.Context, string) (api.Drained, error) { return api.Drained{}, alone }).
			as("POST /v1/nodes/{name}/drain", "drainNode", "Move the workspaces off a node, and wait for that", ownerOnly),
		removing(d, func(string) error { return alone }).as("DELETE /v1/nodes/{name}/drain", "undrainNode", "Let a node take workspaces again", ownerOnly),
	}
}
