package router

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

func noTenant(name string) error {
	return problem.New(problem.NotFound, "there is no tenant named %s", name).Next("`sbx tenant ls` lists them")
}

func ownerOf(tenant string) principal.Principal {
	return principal.Principal{Scope: api.Scope{Tenant: tenant}}
}

// tenant gives the watched copy, or fetches one that another router has just made.
func (r *Router) tenant(ctx context.Context, name string) (t *cluster.Tenant, err error) {
	if err := names.CheckTenant(name); err != nil {
		return nil, err
	}
	if t = r.cluster.Tenants.Get(name); t == nil {
		t, err = r.cluster.Tenants.Fetch(ctx, name)
	}
	if problem.Is(err, problem.NotFound) || err == nil && t.OnlyHoldsName() {
		return nil, noTenant(name)
	}
	return t, err
}

// quotaStatus adds up what a tenant uses on the nodes.
func (r *Router) quotaStatus(ctx context.Context, tenant string) (status api.QuotaStatus, _ error) {
	parts, missing, err := answered(ctx, fanOut(r, func(node string) (api.QuotaStatus, error) {
		return ask[api.QuotaStatus](ctx, r, node, get(ownerOf(tenant), "/v1/quota"))
	}))
	tellMissing(ctx, missing)
	for _, p := range parts {
		status.Used = quota.Sum(status.Used, p.value.Used)
	}
	if t := r.cluster.Tenants.Get(tenant); t != nil {
		status.Quota, _ = t.Spec.Quota() // `sbx tenant ls` reports it
	}
	return status, err
}

func (r *Router) describeTenant(ctx context.Context, t *cluster.Tenant) (api.Tenant, error) {
	status, err := r.quotaStatus(ctx, t.Name)
	q, unread := t.Spec.Quota()
	if unread != nil {
		progress.Notice(ctx, "the quota of %s cannot be read: %v", t.Name, unread)
	}
	return api.Tenant{Name: t.Name, CreatedAt: t.CreationTimestamp.UTC(), Quota: q, Used: status.Used}, err
}

func (r *Router) listTenants(ctx context.Context, _ *call) (list []api.Tenant, _ error) {
	fetching, cancel := timeouts.Within(ctx, fetchLimit)
	defer cancel()
	all, err := r.cluster.Tenants.FetchAll(fetching)
	if err != nil {
		all = r.cluster.Tenants.List()
	}
	for _, t := range slices.DeleteFunc(all, (*cluster.Tenant).OnlyHoldsName) {
		described, err := r.describeTenant(ctx, t)
		if list = append(list, described); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(list, byName(func(t api.Tenant) string { return t.Name }))
	return list, nil
}

func (r *Router) getTenant(ctx context.Context, c *call) (api.Tenant, error) {
	t, err := r.tenant(ctx, c.name)
	if err != nil {
		return api.Tenant{}, err
	}
	fetching, cancel := timeouts.Within(ctx, fetchLimit)
	defer cancel()
	if fresh, err := r.cluster.Tenants.Fetch(fetching, c.name); err == nil {
		t = fresh
	} else if problem.Is(err, problem.NotFound) {
		return api.Tenant{}, noTenant(c.name)
	}
	return r.describeTenant(ctx, t)
}

func (r *Router) createTenant(ctx context.Context, _ *call, req api.TenantRequest) (api.Tenant, error) {
	if err := cmp.Or(names.CheckTenant(req.Name), quota.Check(req.Quota)); err != nil {
		return api.Tenant{}, err
	}
	taken := problem.New(problem.Exists, "there is already a tenant named %s", req.Name).Next("choose another name")
	if old, err := r.cluster.Tenants.Fetch(ctx, req.Name); err == nil && old.OnlyHoldsName() {
		return api.Tenant{}, problem.New(problem.Exists, "there was a tenant named %s; %s", req.Name, old.Status.Problem).Next("choose another name, or start those nodes")
	} else if !problem.Is(err, problem.NotFound) {
		return api.Tenant{}, cmp.Or(err, error(taken))
	}
	// An earlier tenant of that name, if it was deleted with kubectl, has left its tokens behind.
	if err := r.revokeTokensOf(ctx, req.Name); err != nil {
		return api.Tenant{}, err
	}
	t := &cluster.Tenant{ObjectMeta: metav1.ObjectMeta{Name: req.Name}, Spec: cluster.SpecOf(req.Quota)}
	cluster.Protect(t)
	t, err := r.cluster.Tenants.Create(ctx, t)
	if problem.Is(err, problem.Exists) {
		return api.Tenant{}, taken
	} else if err != nil {
		return api.Tenant{}, err
	}
	return api.Tenant{Name: t.Name, CreatedAt: t.CreationTimestamp.UTC(), Quota: req.Quota}, nil
}

func (r *Router) setTenant(ctx context.Context, c *call, q api.Quota) (api.Tenant, error) {
	_, err := r.tenant(ctx, c.name)
	if err = cmp.Or(err, quota.Check(q)); err != nil {
		return api.Tenant{}, err
	}
	t, err := r.cluster.Tenants.Edit(ctx, c.name, func(t *cluster.Tenant) error {
		t.Spec = cluster.SpecOf(q)
		return nil
	})
	if err != nil {
		return api.Tenant{}, err
	}
	r.syncNodes(ctx, c.name)
	return r.describeTenant(ctx, t)
}

func (r *Router) removeTenant(ctx context.Context, c *call) (none, error) {
	force := c.URL.Query().Get("force") == "true"
	_, err := r.tenant(ctx, c.name)
	if err == nil && !force {
		err = r.checkEmpty(ctx, c.name)
	}
	if err == nil {
		err = r.revokeTokensOf(ctx, c.name)
	}
	if err == nil {
		r.emptyLibrary(ctx, c.name)
		err = r.cluster.RemoveTenant(ctx, c.name, force)
	}
	if err != nil {
		return none{}, err
	}
	progress.Step(ctx, "Removing %s from the nodes", c.name)
	waiting, cancel := timeouts.Within(ctx, 2*time.Minute)
	defer cancel()
	for {
		if t, err := r.cluster.Tenants.Fetch(waiting, c.name); problem.Is(err, problem.NotFound) {
			return none{}, nil
		} else if err == nil && t.OnlyHoldsName() {
			progress.Notice(ctx, "%s: %s", c.name, t.Status.Problem)
			return none{}, nil
		}
		if !pause(waiting, 200*time.Millisecond) {
			return none{}, problem.New(problem.Timeout, "the nodes have not finished removing %s", c.name).Next("they go on; `kubectl get tenant %s -o yaml` says what is left", c.name)
		}
	}
}

// checkEmpty refuses a tenant that has work, or may have.
func (r *Router) checkEmpty(ctx context.Context, tenant string) error {
	ctx, who := quietly(ctx), ownerOf(tenant)
	workspaces, missing, err := gather[none](ctx, r, who, "/v1/workspaces")
	snapshots, snapshotsErr := r.snapshots().list(ctx, &call{who: who})
	volumes, volumesErr := r.volumes().list(ctx, &call{who: who})
	removed, _, removedErr := gather[none](ctx, r, who, "/v1/removed")
	stored, storeErr := r.storedSnapshots(ctx, tenant)
	next := "remove them first, or delete them too with `sbx tenant rm --force %s`"
	switch count := max(len(workspaces), len(r.lasting(who))); {
	case cmp.Or(err, snapshotsErr, volumesErr, removedErr) != nil:
		return cmp.Or(err, snapshotsErr, volumesErr, removedErr)
	case count+len(snapshots)+stored+len(volumes) > 0:
		return problem.New(problem.Conflict, "the tenant %s still has workspaces (%d), snapshots (%d) or volumes (%d)", tenant, count, max(len(snapshots), stored), len(volumes)).Next(next, tenant)
	case len(removed) > 0:
		return problem.New(problem.Conflict, "the tenant %s still has removed workspaces that can be undeleted (%d)", tenant, len(removed)).Next("delete them for good with `sbx tenant rm --force %s`", tenant)
	case len(missing) > 0:
		return problem.New(problem.Unavailable, "there is no answer from %s, where %s may have work", nodeList(missing), tenant).Next("try again later, or give that up with `sbx tenant rm --force %s`", tenant)
	case storeErr != nil:
		return problem.New(problem.Unavailable, "the store may have snapshots of %s: %v", tenant, storeErr).Next("try again later, or give them up with `sbx tenant rm --force %s`", tenant)
	}
	return nil
}

func (r *Router) revokeTokensOf(ctx context.Context, tenant string) error {
	defer r.tokens.revoke(false)
	r.shared.refresh(ctx, "")
	if all, err := r.tokens.store().List(); err == nil && !slices.ContainsFunc(all, func(t api.Token) bool { return t.Tenant == tenant }) {
		return nil
	}
	return r.shared.edit(ctx, "", func(home layout.Home) error { return auth.NewStore(home).RemoveOfTenant(tenant) })
}
