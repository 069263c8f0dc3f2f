package keeper

import (
	"context"
	"fmt"
	"slices"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// supersede gives up a copy that another node has taken over. The object has no say in that afterwards.
func (k *Keeper) supersede(ctx context.Context, h holding, c Copy, found bool) error {
	k.jobs.cancel(h.key().job(backupJob))
	h, err := k.record(h.key(), func(h *holding) {
		h.Notices, h.Told = nil, nil // the object has them
		h.Phase, h.Wake, h.Spent = superseded, false, with(h.Spent, h.unoffered())
	})
	if err != nil {
		k.Log.Error("could not record that a copy is superseded", "workspace", h.object(), "error", err)
	}
	return k.setAside(ctx, h, c, found)
}

// setAside stops a superseded copy, and drops it once all that it has is elsewhere: on the next node, or else in a snapshot.
func (k *Keeper) setAside(ctx context.Context, h holding, c Copy, found bool) error {
	if !found {
		return k.forget(h)
	}
	if err := k.seeOut(ctx, h.object(), false); err != nil {
		return err
	}
	if c.State == api.Running {
		k.Log.Warn("stopping a copy that no longer counts", "workspace", h.object())
		if err := k.Host.Halt(ctx, c); err != nil {
			return err
		}
	}
	o, _, err := k.objectOf(ctx, h)
	if err == nil {
		c, found, err = k.find(ctx, h) // a call that was let in may have changed it
	}
	if err != nil || !found || c.State == api.Running {
		return err
	}
	onItsWay := o != nil && o.Status.Move != nil && o.Status.Move.From == k.Name
	switch same := o != nil && h.current(c) && h.counts(); {
	case same && onItsWay && o.Node() != k.Name:
		return nil
	case !same || onItsWay:
		if h, err = k.keep(ctx, h, c, o); err != nil {
			return k.trouble(h.key(), keeping, "it no longer counts, and could not be kept as a snapshot", err)
		}
	}
	if err = fault.At("node-dropping"); err == nil {
		err = k.drop(ctx, h, c, o)
	}
	if err != nil {
		return err
	}
	return k.forget(h)
}

// drop deletes a copy, and what was only for that copy.
func (k *Keeper) drop(ctx context.Context, h holding, c Copy, o *cluster.Workspace) error {
	if c.Offload != "" {
		// The daemon refuses to delete it for as long as the copy is there.
		if _, err := k.record(h.key(), func(h *holding) { h.Spent = with(h.Spent, c.Offload) }); err != nil {
			return err
		}
	}
	// Its volumes can have gone to another node only in a backup.
	return k.Host.Drop(ctx, c, o == nil && h.Offered == "")
}

// keep takes the snapshot, and sees that the user is told: by the workspace's next call, or with no workspace by the next list.
func (k *Keeper) keep(ctx context.Context, h holding, c Copy, o *cluster.Workspace) (holding, error) {
	// The name is the same at each try, and no other copy has it: one that exists is taken for this copy's.
	snapshot := fmt.Sprintf("%s-cut-off-%.6s-%x", c.Name, h.ID, h.Epoch)
	if err := k.Host.Snapshot(ctx, c, snapshot); err != nil && !problem.Is(err, problem.Exists) {
		return h, err
	}
	if err := fault.At("node-kept"); err != nil {
		return h, err
	}
	notice := fmt.Sprintf("the node %s still had a copy of %s, which may have newer work; it was stopped and kept as the snapshot %s, and `sbx create --from %[3]s` opens that", k.Name, c.Name, snapshot)
	k.Log.Warn(notice, "tenant", h.Tenant)
	if o == nil {
		return k.record(h.key(), func(h *holding) { h.Notices = []string{notice} })
	}
	_, err := k.Cluster.Workspaces.EditStatus(ctx, o.Name, func(o *cluster.Workspace) error {
		if o.Status.ID != h.ID {
			return problem.New(problem.Conflict, "%s is another workspace by now", o.Name)
		} else if slices.Contains(o.Status.Notices, notice) {
			return cluster.ErrUnchanged
		}
		o.Status.Notices = append(o.Status.Notices, notice)
		return nil
	})
	return h, err
}

// forget ends the record of a superseded copy.
func (k *Keeper) forget(h holding) error {
	_, err := k.record(h.key(), func(h *holding) {
		*h = holding{Record: Record{Tenant: h.Tenant, ID: h.ID, Name: h.Name, Phase: gone, Spent: h.Spent, Notices: h.Notices}}
	})
	k.jobs.stir(h.key().job(backupJob), jobID{nameJob, h.Tenant, h.Name})
	return err
}
