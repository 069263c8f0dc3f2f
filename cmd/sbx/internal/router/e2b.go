package router

import (
	"cmp"
	"context"
	"net"
	"os"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// e2bCluster is the router as the front of the E2B API sees it.
type e2bCluster struct{ *Router }

func (c e2bCluster) Node(name string) (cluster.Node, bool)      { return c.cluster.Node(name) }
func (c e2bCluster) Tagged(tag string) (string, bool)           { return c.tagged(tag) }
func (c e2bCluster) Placer() *placement.Placer                  { return c.placer }
func (c e2bCluster) Refresh(ctx context.Context, tenant string) { c.shared.refresh(ctx, tenant) }

func (c e2bCluster) Edit(ctx context.Context, tenant string, edit func(layout.Home) error) error {
	return c.shared.edit(ctx, tenant, edit)
}

func (c e2bCluster) Sync(ctx context.Context, tenant string) { c.syncNodes(ctx, tenant) }

func (c e2bCluster) Bring(ctx context.Context, tenant, node, template, snapshot string) error {
	at, who := new(site), ownerOf(tenant)
	err := c.needTemplate(ctx, who, at, template)
	if snapshot != "" {
		err = c.snapshots().source(ctx, who, at, snapshot)
	}
	if err != nil {
		return err
	}
	return at.supply(ctx, node)
}

func (c e2bCluster) Drop(ctx context.Context, tenant, template, snapshot string) error {
	owner, err := c.Client(tenant)
	switch {
	case err != nil:
		return err
	case snapshot != "":
		return owner.RemoveSnapshot(ctx, snapshot)
	}
	return owner.RemoveTemplate(ctx, template)
}

func (r *Router) newE2B() *e2b.Front {
	return e2b.NewFront(e2b.FrontOptions{
		Tenants: mirrors{r}, Cluster: e2bCluster{r}, Log: r.log,
		Dial: func(ctx context.Context, node, tenant string) (net.Conn, error) {
			return r.Session(ctx, node, ownerOf(tenant), daemon.ConnectE2BPath, none{})
		},
	})
}

// startE2B only has to make a key, since routers always serve that API.
func (r *Router) startE2B(ctx context.Context, c *call, req api.E2BRequest) (api.E2BAccess, error) {
	var key string
	if err := r.EditShared(ctx, c.who.Tenant, func(home layout.Home) error {
		keys, err := e2b.OpenKeys(home.E2B())
		if err != nil {
			return err
		}
		key, err = keys.Ensure(api.TokenRequest{Name: cmp.Or(req.Key, "default"), LifetimeMS: req.LifetimeMS})
		key = keys.ForFront(key)
		return err
	}); err != nil {
		return api.E2BAccess{}, err
	}
	at := e2b.Address{URL: preview.Scheme(c.Request) + "://" + c.Host, Domain: preview.WithPort(cmp.Or(r.domain, e2b.LoopbackDomain), c.Request), ByName: r.domain != ""}
	return api.E2BAccess{Env: at.Variables(key)}, r.e2b.Prepare(ctx, c.who.Tenant)
}

func (r *Router) listE2BKeys(ctx context.Context, c *call) ([]api.Token, error) {
	r.shared.refresh(ctx, c.who.Tenant)
	dir := r.Shared(c.who.Tenant).E2B()
	if _, err := os.Stat(dir.Seed()); err != nil {
		return []api.Token{}, nil // opening the keys would write a seed to the mirror
	}
	keys, err := e2b.OpenKeys(dir)
	if err != nil {
		return nil, err
	}
	return keys.List()
}

func (r *Router) removeE2BKey(ctx context.Context, c *call) (none, error) {
	return none{}, r.shared.edit(ctx, c.who.Tenant, func(home layout.Home) error {
		keys, err := e2b.OpenKeys(home.E2B())
		if err != nil {
			return err
		}
		return keys.Remove(c.name)
	})
}
