package keeper

import (
	"context"
	"fmt"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
)

// recheckEvery spaces the looks for unsaved work, each of which may boot a guest.
const recheckEvery = 5 * time.Minute

// followDeletion is `sbx rm` for an object that has been deleted.
func (k *Keeper) followDeletion(ctx context.Context, h holding, c Copy, o *cluster.Workspace) (stays bool, _ error) {
	force := cluster.Forced(o)
	closing, err := k.Cluster.Workspaces.Closing(ctx)
	switch {
	case err != nil:
		return true, err
	case closing && !force:
		// Nobody asked for this workspace to go. It gets a new object when there can be one.
		k.Log.Warn("all objects are being deleted; the workspace stays", "workspace", o.Name)
		return false, k.Cluster.Workspaces.Discard(ctx, o)
	case !force && time.Since(h.refused) < recheckEvery:
		return true, nil
	}
	if err = k.Host.Remove(ctx, c, force); err == nil {
		return false, k.bury(ctx, h, o)
	}
	if !passing(err) {
		k.note(h.key(), func(h *holding) { h.refused, h.troubles[deleting] = time.Now(), "" })
		next := fmt.Sprintf("save that and run `sbx rm %s`, or let it go with `kubectl annotate workspace %s %s=true`", c.Name, o.Name, cluster.ForceAnnotation)
		err = problem.From(err).Next("%s", next)
		k.jobs.stir(h.key().job(copyJob))
	}
	_ = k.trouble(h.key(), deleting, "its object is deleted, but it stays", err)
	return true, nil
}
