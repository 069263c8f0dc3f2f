package daemon

import (
	"context"
	"fmt"
	"strings"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/workspace"
)

// The routes of a store are all POST, since only those carry the caller's credentials.
func (d *daemon) storeRoutes() []handler {
	m := d.workspaces
	return []handler{
		inStore(d, m.ExportToStore).as("POST /v1/snapshots/{name}/export", "exportToStore", "Send a snapshot to a store in S3", forTenants),
		inStore(d, func(ctx context.Context, _ string, req api.ImportRequest) (api.Snapshot, error) {
			if err := refuseBackups(ctx, req.Address); err != nil {
				return api.Snapshot{}, err
			}
			return m.ImportFromStore(ctx, req)
		}).as("POST /v1/store/import", "importFromStore", "Make a snapshot from one in a store", forTenants),
		inStore(d, m.Offload).as("POST"+workspacePath+"/offload", "offloadWorkspace", "Move a sleeping workspace to a store", onWorkspace),
		named(d, m.Recall).as("POST"+workspacePath+"/recall", "recallWorkspace", "Bring an offloaded workspace back, and leave it asleep", onWorkspace),
		inStore(d, m.Backup).as("POST"+workspacePath+"/backups", "backupWorkspace", "Copy a workspace to a store, under a new address", ownerOnly),
		inStore(d, func(ctx context.Context, _ string, req api.AdoptRequest) (api.Workspace, error) {
			return m.Adopt(ctx, req)
		}).
			as("POST /v1/store/adopt", "adoptWorkspace", "Carry a workspace on from its backup", ownerOnly),
		operation(d, func(ctx context.Context, name string, req api.DropRequest) (none, error) {
			return none{}, m.Drop(ctx, name, req)
		}).
			as("POST"+workspacePath+"/drop", "dropWorkspace", "Delete this host's copy of a workspace that another host has", ownerOnly),
		inStore(d, func(ctx context.Context, _ string, req api.ListStoredRequest) ([]api.Stored, error) {
			return m.ListStored(ctx, req)
		}).
			as("POST /v1/store/list", "listStored", "List what a store holds, oldest first", forTenants, reads),
		inStore(d, func(ctx context.Context, _ string, req api.RemoveStoredRequest) (none, error) {
			if err := refuseBackups(ctx, req.Address); err != nil {
				return none{}, err
			}
			return none{}, m.RemoveStored(ctx, req)
		}).as("POST /v1/store/remove", "removeStored", "Delete an exported snapshot or a backup", forTenants),
		inStore(d, func(ctx context.Context, _ string, req api.StoreRequest) (api.Pruned, error) {
			return m.PruneStore(ctx, req)
		}).
			as("POST /v1/store/prune", "pruneStore", "Delete the layers that nothing in a store needs", forTenants),
	}
}

// inStore is operation for a call that names a store. The daemon's credentials may reach much more than its own, such as other tenants'.
func inStore[Request, Result any](d *daemon, do func(context.Context, string, Request) (Result, error)) handler {
	return operation(d, func(ctx context.Context, name string, req Request) (Result, error) {
		if d.tenant != "" || principal.Of(ctx).Token != "" {
			ctx = workspace.WithOwnStoreOnly(ctx)
		}
		return do(ctx, name, req)
	})
}

// refuseBackups keeps a token to exported snapshots. Only the address of a backup or an offload has this part.
func refuseBackups(ctx context.Context, address string) error {
	if principal.Of(ctx).Token != "" && strings.Contains(address, "/.sbx/") {
		return problem.New(problem.Forbidden, "a token cannot import or remove a backup").Next("ask the server's owner")
	}
	return nil
}

func (d *daemon) useStore(settings config.Config) error {
	if address, source := settings.Lookup(config.Store); address != "" {
		if err := d.workspaces.UseStore(address); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	return nil
}
