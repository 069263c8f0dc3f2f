package node

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// pruneEvery is an average. A prune reads a tenant's whole store, and all nodes share that.
const pruneEvery = time.Hour

func (d *daemons) BackUp(ctx context.Context, w keeper.Copy, whole bool) (address string, memory bool, err error) {
	// The backup is sealed with a shared key.
	if err := d.tenants.open(ctx, w.Tenant); err != nil {
		return "", false, err
	}
	err = d.call(w.Tenant, func(c *client.Client) error {
		sent, err := c.Backup(ctx, w.Name, api.BackupRequest{DiskOnly: !whole})
		if err == nil && sent.WorkspaceID != w.ID {
			return problem.New(problem.Conflict, "another workspace has taken the name %s", w.Name)
		}
		address, memory = sent.Address, sent.Memory
		return err
	})
	return address, memory, d.counted("backups", err)
}

func (d *daemons) Adopt(ctx context.Context, tenant, name, address string) error {
	if err := d.tenants.open(ctx, tenant); err != nil {
		return err
	}
	d.store.Provide(ctx, tenant, "")
	return d.counted("adoptions", d.call(tenant, func(c *client.Client) error {
		return only(c.Adopt(ctx, api.AdoptRequest{Address: address, Name: name, Moved: true}))
	}))
}

func (d *daemons) Drop(ctx context.Context, w keeper.Copy, keepVolumes bool) error {
	return d.call(w.Tenant, func(c *client.Client) error {
		return c.Drop(ctx, w.Name, api.DropRequest{ID: w.ID, KeepVolumes: keepVolumes})
	})
}

// DeleteBackup also succeeds for a tenant that is no more.
func (d *daemons) DeleteBackup(ctx context.Context, tenant, address string) error {
	d.mu.Lock()
	d.unpruned[tenant] = true
	d.mu.Unlock()
	return unlessMissing(d.call(tenant, func(c *client.Client) error {
		return c.RemoveStored(ctx, api.RemoveStoredRequest{Address: address, Force: true})
	}))
}

func (d *daemons) DeleteBackups(ctx context.Context, tenant, id string) error {
	return unlessMissing(d.call(tenant, func(c *client.Client) error {
		all, err := c.ListStored(ctx, api.ListStoredRequest{WorkspaceID: id})
		for _, stored := range all {
			if stored.Kind == api.StoredBackup && stored.WorkspaceID == id {
				err = errors.Join(err, d.DeleteBackup(ctx, tenant, stored.Address))
			}
		}
		return err
	}))
}

// emptyStore deletes what a tenant that is removed by force has in S3, which the next of its name must not find.
func (d *daemons) emptyStore(ctx context.Context, tenant string) error {
	return d.call(tenant, func(c *client.Client) error {
		all, err := c.ListStored(ctx, api.ListStoredRequest{})
		for _, stored := range all {
			err = errors.Join(err, unlessMissing(c.RemoveStored(ctx, api.RemoveStoredRequest{Address: stored.Address, Force: true})))
		}
		return err
	})
}

func unlessMissing(err error) error {
	if err != nil && sessionproto.Problem(err).Code == problem.NotFound {
		return nil
	}
	return err
}

// pruneStores frees the layers of the backups that have been deleted.
func (d *daemons) pruneStores(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pruneEvery/2 + rand.N(pruneEvery)):
		}
		d.mu.Lock()
		due := d.unpruned
		d.unpruned = map[string]bool{}
		d.mu.Unlock()
		for tenant := range due {
			if err := unlessMissing(d.prune(ctx, tenant)); err != nil && ctx.Err() == nil {
				d.log.Warn("could not prune a store", "tenant", tenant, "error", err)
			}
		}
	}
}

func (d *daemons) prune(ctx context.Context, tenant string) error {
	return d.call(tenant, func(c *client.Client) error { return only(c.PruneStore(ctx, api.StoreRequest{})) })
}
