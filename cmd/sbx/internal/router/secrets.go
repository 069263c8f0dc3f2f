package router

import (
	"context"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// Stored secrets and SSH keys are a single host's stores, kept in the tenant's shared files.

func (r *Router) listSecrets(ctx context.Context, c *call) ([]api.StoredSecret, error) {
	r.shared.refresh(ctx, c.who.Tenant)
	return secrets.Store(r.Shared(c.who.Tenant)).List()
}

func (r *Router) setSecret(ctx context.Context, c *call, req api.SecretValue) (stored api.StoredSecret, err error) {
	err = r.EditShared(ctx, c.who.Tenant, func(home layout.Home) (err error) {
		stored, err = secrets.Store(home).Set(c.name, req.Value)
		return err
	})
	return stored, err
}

func (r *Router) removeSecret(ctx context.Context, c *call) (none, error) {
	return none{}, r.EditShared(ctx, c.who.Tenant, func(home layout.Home) error { return secrets.Store(home).Remove(c.name) })
}

func (r *Router) listKeys(ctx context.Context, c *call) ([]api.Key, error) {
	r.shared.refresh(ctx, c.who.Tenant)
	return sshgw.NewGrants(r.Shared(c.who.Tenant)).List()
}

func (r *Router) addKeys(ctx context.Context, c *call, req api.KeyRequest) (keys []api.Key, err error) {
	err = r.EditShared(ctx, c.who.Tenant, func(home layout.Home) (err error) {
		keys, err = sshgw.NewGrants(home).Add(req)
		return err
	})
	for _, name := range req.Workspaces {
		if _, missing := r.Locate(ctx, c.who, name); err == nil && problem.Is(missing, problem.NotFound) {
			progress.Notice(ctx, "there is no workspace named %s yet", name)
		}
	}
	return keys, err
}

func (r *Router) removeKeys(ctx context.Context, c *call) (keys []api.Key, err error) {
	err = r.EditShared(ctx, c.who.Tenant, func(home layout.Home) (err error) {
		keys, err = sshgw.NewGrants(home).Remove(c.name)
		return err
	})
	return keys, err
}

// rename has the keys that were granted a workspace follow it.
func (r *Router) rename(ctx context.Context, c *call, req api.RenameRequest) (api.Workspace, error) {
	if req.Name != c.name && r.noted(ctx, owner(c.who), req.Name) != "" {
		return api.Workspace{}, nameTaken(req.Name)
	}
	w, node, err := askWorkspace[api.Workspace](ctx, r, c.name, c.sending(req))
	if w.Node = node; err != nil {
		return w, err
	}
	ctx, at := context.WithoutCancel(ctx), time.Now()
	if keys, _ := r.listKeys(ctx, c); slices.ContainsFunc(keys, func(key api.Key) bool { return slices.Contains(key.Workspaces, c.name) }) {
		if err := r.EditShared(ctx, c.who.Tenant, func(home layout.Home) error { return sshgw.NewGrants(home).Rename(c.name, req.Name, at) }); err != nil {
			progress.Notice(ctx, "the SSH keys that were granted %s still have that name; grant them again with `sbx key add`: %v", c.name, err)
		}
	}
	return w, nil
}
