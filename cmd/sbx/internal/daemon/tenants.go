package daemon

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

func (d *daemon) tenantRoutes() []handler {
	const one = " /v1/tenants/{name}"
	return all(ownerOnly|operators, []handler{
		exchange(d, d.listTenants).taking(paging()...).as("GET /v1/tenants", "listTenants", "List the tenants"),
		operation(d, d.createTenant).as("POST /v1/tenants", "createTenant", "Make a tenant"),
		named(d, d.describeTenant).as("GET"+one, "getTenant", "Describe a tenant"),
		operation(d, d.setTenant).as("PUT"+one, "setTenant", "Replace a tenant's quota"),
		exchange(d, d.removeTenant).taking(flag("force", "Delete its workspaces, snapshots and volumes for good.")).
			as("DELETE"+one, "removeTenant", "Delete a tenant, and revoke its tokens and keys"),

		listing(d, d.tokens.List).as("GET /v1/tokens", "listTokens", "List the tokens"),
		operation(d, d.createToken).as("POST /v1/tokens", "createToken", "Make a token"),
		removing(d, d.tokens.Remove).as("DELETE /v1/tokens/{name}", "removeToken", "Revoke a token"),
	})
}

// keepTenants starts the tenants' daemons that have work, again if they die, and stops all when this one quits.
func (d *daemon) keepTenants() {
	for d.quitting.Err() == nil {
		if err := d.tenants.Resume(d.quitting); err != nil && d.quitting.Err() == nil {
			d.log.Error("could not start every tenant's daemon", "error", err)
		}
		select {
		case <-d.quitting.Done():
		case <-time.After(time.Minute):
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainLimit+20*time.Second)
	defer cancel()
	if err := d.tenants.Close(ctx); err != nil {
		d.log.Error("could not stop every tenant's daemon", "error", err)
	}
}

func (d *daemon) listTenants(c *call, _ none) ([]api.Tenant, error) {
	offset, limit, err := c.page()
	if err != nil {
		return nil, err
	}
	list, err := d.tenants.List()
	list = list[min(offset, len(list)):]
	list = list[:min(limit, len(list))]
	var asking errgroup.Group
	asking.SetLimit(8)
	for i := range list {
		asking.Go(func() error {
			d.addUsed(c.ctx, &list[i])
			return nil
		})
	}
	return list, errors.Join(err, asking.Wait())
}

func (d *daemon) describeTenant(ctx context.Context, name string) (api.Tenant, error) {
	t, err := d.tenants.Get(name)
	switch {
	case problem.Is(err, problem.Unavailable):
		t.Problem = err.Error() // of a damaged quota, which can then be set again
	case err != nil:
		return t, err
	default:
		d.addUsed(ctx, &t)
	}
	return t, nil
}

// addUsed starts no daemon for a tenant that has nothing. One that is sick is still described.
func (d *daemon) addUsed(ctx context.Context, t *api.Tenant) {
	if !d.tenants.MayUseQuota(t.Name) {
		return
	}
	ctx, cancel := timeouts.Within(ctx, 20*time.Second)
	defer cancel()
	c, err := d.tenants.Client(t.Name)
	var status api.QuotaStatus
	if err == nil {
		status, err = c.Quota(ctx)
	}
	if t.Used = status.Used; err != nil {
		t.Problem = err.Error()
	}
}

func (d *daemon) createTenant(ctx context.Context, _ string, req api.TenantRequest) (api.Tenant, error) {
	d.managing.Lock()
	defer d.managing.Unlock()
	switch _, err := d.tenants.Get(req.Name); {
	case err == nil:
		return api.Tenant{}, problem.New(problem.Exists, "there is already a tenant named %s", req.Name).Next("choose another name, or change it with `sbx tenant set %s`", req.Name)
	case !problem.Is(err, problem.NotFound):
		return api.Tenant{}, err
	}
	// A removal that was cut short may have left tokens, which are not for a namesake.
	if err := d.tokens.RemoveOfTenant(req.Name); err != nil {
		return api.Tenant{}, err
	}
	if err := d.tenants.Put(req.Name, req.Quota); err != nil {
		return api.Tenant{}, err
	}
	return d.describeTenant(ctx, req.Name)
}

func (d *daemon) setTenant(ctx context.Context, name string, q api.Quota) (api.Tenant, error) {
	d.managing.Lock()
	defer d.managing.Unlock()
	if _, err := d.tenants.Get(name); problem.Is(err, problem.NotFound) {
		return api.Tenant{}, err
	}
	if err := d.tenants.Put(name, q); err != nil {
		return api.Tenant{}, err
	}
	return d.describeTenant(ctx, name)
}

func (d *daemon) removeTenant(c *call, _ none) (none, error) {
	d.managing.Lock()
	defer d.managing.Unlock()
	force := c.flag("force")
	// With force, its tokens must not go on making workspaces. Without, a refusal must leave them.
	err := d.tenants.CheckIdle(c.name)
	if force && !problem.Is(err, problem.NotFound) {
		err = d.tokens.RemoveOfTenant(c.name)
	}
	if err == nil {
		err = d.clearStore(c.ctx, c.name, force)
	}
	if err == nil {
		err = d.tenants.Remove(c.ctx, c.name, force)
	}
	if err != nil {
		return none{}, err
	}
	return none{}, d.tokens.RemoveOfTenant(c.name)
}

func (d *daemon) createToken(ctx context.Context, _ string, req api.TokenRequest) (api.Token, error) {
	// Whoever acts as a tenant does not mean to hand out the operator's workspaces.
	if req.Tenant == "" {
		req.Tenant = principal.Of(ctx).Tenant
	}
	if req.Tenant != "" {
		d.managing.Lock()
		defer d.managing.Unlock()
		if _, err := d.tenants.Get(req.Tenant); err != nil {
			return api.Token{}, err
		}
	}
	return d.tokens.Create(req)
}
