package daemon

import (
	"context"
	"errors"
	"fmt"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// clearStore sees to it that a tenant leaves nothing in S3, where the next of its name would find it. Only force deletes anything.
func (d *daemon) clearStore(ctx context.Context, name string, force bool) error {
	settings, _ := config.Load() // a tenant's daemon has been given what can be read of them
	if store, _ := settings.Lookup(config.Store); store == "" {
		return nil
	}
	c, err := d.tenants.Client(name)
	if err != nil {
		return err
	}
	all, err := c.ListStored(ctx, api.ListStoredRequest{})
	if err != nil {
		return fmt.Errorf("look for what the tenant has in the store: %w", err)
	}
	if len(all) > 0 && !force {
		return problem.New(problem.Conflict, "the tenant %s has work in the store, such as the %s %s", name, all[0].Kind, all[0].Address).
			Next("delete it for good with `sbx tenant rm --force %s`", name)
	}
	for _, stored := range all {
		err = errors.Join(err, c.RemoveStored(ctx, api.RemoveStoredRequest{Address: stored.Address, Force: true}))
	}
	if err == nil && force {
		_, err = c.PruneStore(ctx, api.StoreRequest{})
	}
	return err
}
