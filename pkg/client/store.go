package client

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

// ExportToStore sends a snapshot to S3, leaving out the layers that are there already.
func (c *Client) ExportToStore(ctx context.Context, snapshot string, req api.ExportRequest) (api.Sent, error) {
	return call[api.Sent](ctx, c, http.MethodPost, "/v1/snapshots/"+segment(snapshot)+"/export", req)
}

// ImportFromStore makes a snapshot from one in S3, fetching only what the host lacks.
func (c *Client) ImportFromStore(ctx context.Context, req api.ImportRequest) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, "/v1/store/import", req)
}

// Offload moves a paused or stopped workspace to a store. Any use of it brings it back.
func (c *Client) Offload(ctx context.Context, name string, req api.StoreRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, "/v1/workspaces/"+segment(name)+"/offload", req)
}

// Recall brings an offloaded workspace back to the host's disk, and leaves it asleep.
func (c *Client) Recall(ctx context.Context, name string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, "/v1/workspaces/"+segment(name)+"/recall", nil)
}

// Backup copies a workspace in any state to a store, under an address that never changes.
func (c *Client) Backup(ctx context.Context, name string, req api.BackupRequest) (api.Sent, error) {
	return call[api.Sent](ctx, c, http.MethodPost, "/v1/workspaces/"+segment(name)+"/backups", req)
}

// Adopt carries a workspace on from its backup, with the same ID and settings. It stays offloaded
// until it is used, unless it has volumes, and it does not need the backup afterwards.
func (c *Client) Adopt(ctx context.Context, req api.AdoptRequest) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, "/v1/store/adopt", req)
}

// Drop deletes the host's copy of a workspace and of its volumes for good, and changes nothing in a store.
// Its checkpoints become ordinary snapshots.
func (c *Client) Drop(ctx context.Context, name string, req api.DropRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/workspaces/"+segment(name)+"/drop", req)
	return err
}

// ListStored describes what a store holds, oldest first.
func (c *Client) ListStored(ctx context.Context, req api.ListStoredRequest) ([]api.Stored, error) {
	return call[[]api.Stored](ctx, c, http.MethodPost, "/v1/store/list", req)
}

// RemoveStored deletes an exported snapshot or a backup.
func (c *Client) RemoveStored(ctx context.Context, req api.RemoveStoredRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/store/remove", req)
	return err
}

// PruneStore deletes the layers that nothing in a store needs. Other hosts may be using the store meanwhile.
func (c *Client) PruneStore(ctx context.Context, req api.StoreRequest) (api.Pruned, error) {
	return call[api.Pruned](ctx, c, http.MethodPost, "/v1/store/prune", req)
}
