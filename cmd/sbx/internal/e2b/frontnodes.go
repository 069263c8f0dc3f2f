package e2b

import (
	"context"
	"net/http"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
)

// A Cluster is what a [Front] needs of a router. A tenant's Home is then the mirror of its shared files.
type Cluster interface {
	Nodes() []cluster.Node
	Node(name string) (_ cluster.Node, known bool)
	Tagged(tag string) (node string, known bool)
	Placer() *placement.Placer
	// Bring puts one of sbx's built templates, or one of its snapshots, on a node, and Drop deletes it everywhere.
	Bring(ctx context.Context, tenant, node, template, snapshot string) error
	Drop(ctx context.Context, tenant, template, snapshot string) error
	// Edit changes a tenant's shared files, and may call edit more than once.
	Edit(ctx context.Context, tenant string, edit func(layout.Home) error) error
	// Sync returns when the nodes that answer have those changes.
	Sync(ctx context.Context, tenant string)
	// Refresh brings the mirror up to date if it can, for a thing that is not in it.
	Refresh(ctx context.Context, tenant string)
}

// routeToNodes has a rule for each route of [Server.routes].
func (f *Front) routeToNodes() *http.ServeMux {
	rules := map[string]func(*frontCall) error{
		"POST /sandboxes":                f.create,
		"POST /v2/sandboxes":             f.create,
		"GET /sandboxes":                 f.listEverywhere,
		"GET /v2/sandboxes":              f.listEverywhere,
		"/sandboxes/{id}":                f.toSandbox,
		"/sandboxes/{id}/{verb}":         f.toSandbox,
		"/v2/sandboxes/{id}/{verb}":      f.toSandbox,
		"POST /sandboxes/{id}/snapshots": f.snapshot,
		"GET /snapshots":                 f.listEverywhere,
		"GET /sandboxes/metrics":         func(c *frontCall) error { return unsupportedCall(c.call) },

		"POST /v3/templates":                        f.requestBuild,
		"POST /v2/templates/{id}/builds/{build}":    f.toTemplate,
		"GET /templates":                            f.listEverywhere,
		"GET /v2/templates":                         f.listEverywhere,
		"GET /v2/templates/{id}":                    f.toTemplate,
		"DELETE /templates/{id}":                    f.deleteTemplate,
		"GET /templates/{id}/{part}":                f.templatePart,
		"GET /templates/{id}/files/{hash}":          f.toTemplate,
		"GET /templates/{id}/builds/{build}/status": f.toTemplate,
		"POST /templates/tags":                      f.assignTags,
		"DELETE /templates/tags":                    f.removeTags,

		"POST /volumes":        f.createVolume,
		"GET /volumes":         f.listEverywhere,
		"GET /volumes/{id}":    f.toVolume,
		"DELETE /volumes/{id}": f.toVolume,

		"/": func(c *frontCall) error { return unsupportedCall(c.call) },
	}
	for pattern, handle := range secretRoutes() {
		rules[pattern] = func(c *frontCall) error { return f.serveSecrets(c, handle) }
	}
	mux := http.NewServeMux()
	for pattern, rule := range rules {
		mux.Handle(pattern, f.nobody.answer(func(matched *call) error {
			c := matched.ctx.Value(frontCallKey{}).(*frontCall)
			c.Request = matched.Request
			return rule(c)
		}))
	}
	return mux
}

// liveNodes goes by the leases, and so includes a node that has only just fallen silent.
func (f *Front) liveNodes() (names []string) {
	for _, n := range f.Cluster.Nodes() {
		if f.checkNode(n.Name) == nil {
			names = append(names, n.Name)
		}
	}
	return names
}

// lostNode is "not found", since an SDK that is told to try again would do so for ever.
func lostNode(name string) error {
	return problem.New(problem.NotFound, "what was asked for was not found: it is on the node %s, which is lost", name).Next("make it again, or wait until that node is back")
}

func (f *Front) checkNode(name string) error {
	switch n, known := f.Cluster.Node(name); {
	case !known || n.Lost:
		return lostNode(name)
	case !n.Live:
		return statusError{http.StatusServiceUnavailable, problem.New(problem.Unavailable, "the node %s has been stopped", name).Next("try again when it is back")}
	}
	return nil
}

// nodeOf gives the node with a tag, if that takes calls.
func (f *Front) nodeOf(tag string) (string, error) {
	if f.Cluster == nil {
		return "", nil
	}
	node, known := f.Cluster.Tagged(tag)
	if !known {
		return "", problem.New(problem.NotFound, "its node was not found")
	}
	return node, f.checkNode(node)
}

func (f *Front) choose(want placement.Want) (string, error) {
	node, found := f.Cluster.Placer().Choose(f.Cluster.Nodes(), want)
	if !found {
		return "", statusError{http.StatusServiceUnavailable, problem.New(problem.Unavailable, "no node takes work").Next("try again; `sbx node ls` shows the nodes")}
	}
	return node.Name, nil
}

// sandboxNode gives the node of the sandbox in a call's path.
func (f *Front) sandboxNode(c *frontCall) (string, error) {
	id := c.PathValue("id")
	at, _ := siteOf(id, plainID)
	if at.Tenant != c.tenant.tag {
		return "", notFound(id)
	}
	node, err := f.nodeOf(at.Node)
	if failedWith(err, problem.NotFound) {
		return "", problem.New(problem.NotFound, "%w: its node is lost", notFound(id))
	}
	return node, err
}

func (f *Front) toSandbox(c *frontCall) error {
	node, err := f.sandboxNode(c)
	if err != nil {
		return err
	}
	return f.pass(c, node)
}
