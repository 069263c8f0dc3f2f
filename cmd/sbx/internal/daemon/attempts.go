package daemon

import (
	"context"

	"sbx/pkg/api"
)

// Each route that creates has a [finder] here, but for that of background commands, which a guest keeps.

func (d *daemon) findCreated(ctx context.Context, _ string, _ api.CreateRequest) (api.Workspace, bool, error) {
	made, err := d.workspaces.FindWorkspaces(ctx)
	if len(made) == 0 {
		return api.Workspace{}, false, err
	}
	return made[0], true, err
}

func (d *daemon) findForks(ctx context.Context, _ string, _ api.ForkRequest) ([]api.Workspace, bool, error) {
	made, err := d.workspaces.FindWorkspaces(ctx)
	return made, len(made) > 0, err
}

func (d *daemon) findSnapshot(ctx context.Context, _ string, _ api.SnapshotRequest) (api.Snapshot, bool, error) {
	return d.workspaces.Snapshots().Find(ctx)
}

func (d *daemon) findRestore(ctx context.Context, name string, _ api.RestoreRequest) (api.Restored, bool, error) {
	return d.workspaces.FindRestore(ctx, name)
}

func (d *daemon) createVolume(ctx context.Context, _ string, req api.VolumeRequest) (api.Volume, error) {
	return d.workspaces.CreateVolumeContext(ctx, req)
}

func (d *daemon) findVolume(ctx context.Context, _ string, req api.VolumeRequest) (api.Volume, bool, error) {
	made, found := d.workspaces.FindVolume(ctx, req.Name)
	return made, found, nil
}

// buildAgain finds nothing, since a second build only replaces the template of the first.
func buildAgain(context.Context, string, api.BuildRequest) (api.Template, bool, error) {
	return api.Template{}, false, nil
}
