package keeper

import (
	"context"
	"errors"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func (k *Keeper) wantedElsewhere(o *cluster.Workspace) bool {
	return o.Spec.NodeName != "" && o.Spec.NodeName != k.Name
}

// handOver takes the next step towards the node that the spec names, or back from there. o is this node's.
//
// A backup comes first, even of one that has slept since its last. That shows that the store is there and
// has all of it before anyone is made to wait, and leaves less to send afterwards.
func (k *Keeper) handOver(ctx context.Context, h holding, c Copy, o *cluster.Workspace) error {
	id, obstacle := h.key(), k.obstacle(h, c, o)
	_ = k.trouble(id, moving, "it cannot move to the node "+o.Spec.NodeName, obstacle)
	if !k.wantedElsewhere(o) || obstacle != nil || o.DeletionTimestamp != nil || h.Phase != "" && h.troubles[backingUp] != "" {
		k.note(id, func(h *holding) { h.asked = time.Time{} })
		if h.Phase == "" {
			return nil
		}
		// A release that timed out may still be on its way, and this write makes it fail.
		o.Status.Leaving = false
		if _, err := k.Cluster.Workspaces.UpdateStatus(ctx, o); err != nil {
			return err
		}
		return k.callOff(ctx, h, c)
	}
	if h.asked.IsZero() {
		h = k.note(id, func(h *holding) { h.asked = time.Now() })
		k.jobs.stir(id.job(backupJob))
	}
	switch running := c.State == api.Running; {
	case h.Phase == "" && (h.troubles[backingUp] != "" || !h.counts() || h.Backup.TakenAt.Before(h.asked)):
		return nil
	case h.Phase == "", running, k.inUse(h.object()), h.Phase == released && !h.current(c):
		return k.putToSleep(ctx, h)
	case !h.current(c) || !h.counts() || !o.Status.Leaving || o.Status.Backup.Address != h.Counted:
		return nil
	}
	if _, err := k.record(id, func(h *holding) { h.Phase = released }); err != nil {
		return err
	}
	o.Status.Node, o.Status.Leaving, o.Status.State, o.Status.Move = "", false, cluster.Moving, k.moveOf(o)
	err := fault.At("node-releasing")
	if err == nil {
		_, err = k.Cluster.Workspaces.UpdateStatus(ctx, o)
	}
	if err != nil {
		return err
	}
	k.Log.Info("handed over", "workspace", o.Name, "to", o.Spec.NodeName)
	k.mu.Lock()
	k.announce()
	k.mu.Unlock()
	return fault.At("node-released")
}

// moveOf goes on with the move of one that has never run here, since the node that it came from has the last copy that is known to work.
func (k *Keeper) moveOf(o *cluster.Workspace) *cluster.Move {
	if move := o.Status.Move; move != nil {
		if from, _ := k.Cluster.Node(move.From); from.Live {
			return move
		}
	}
	return &cluster.Move{From: k.Name}
}

func (k *Keeper) obstacle(h holding, c Copy, o *cluster.Workspace) error {
	switch next, _ := k.Cluster.Node(o.Spec.NodeName); {
	case !k.wantedElsewhere(o):
		return nil
	case k.BackupEvery == 0:
		return problem.New(problem.Conflict, "this node has no store").Next("give the nodes SBX_STORE")
	case c.State == api.Broken:
		return problem.New(problem.Conflict, "it is broken").Next("get its files out with `sbx create --rescue %s`", h.Name)
	case !next.Live:
		return problem.New(problem.Unavailable, "that node is not live").Next("`sbx node ls` lists those that are")
	}
	return nil
}

// putToSleep closes the gate, sees the calls out and pauses.
func (k *Keeper) putToSleep(ctx context.Context, h holding) error {
	id := h.key()
	if h.Phase == released {
		// It must not be called off without the object, so the move begins again from there.
		o, err := k.Cluster.Workspaces.EditStatus(ctx, h.object(), func(o *cluster.Workspace) error {
			if o.Status.ID != h.ID || o.Status.Node != k.Name || k.taken(h, o) {
				return problem.New(problem.Conflict, "%s has been let go", o.Name)
			}
			o.Status.Leaving = false
			return nil
		})
		if o == nil {
			return err
		}
	}
	h, err := k.record(id, func(h *holding) { h.Phase = leaving })
	if err == nil {
		err = k.seeOut(ctx, h.object(), true)
	}
	c, found, lost := k.find(ctx, h)
	if err = errors.Join(err, lost); err == nil && found && c.State == api.Running {
		if h, err = k.record(id, func(h *holding) { h.Wake = true }); err == nil {
			err = k.Host.Pause(ctx, c)
		}
	}
	if err != nil {
		return errors.Join(k.trouble(id, pausing, "it could not be paused for its move", err), k.callOff(ctx, h, c))
	}
	_ = k.trouble(id, pausing, "", nil)
	k.jobs.stir(id.job(copyJob), id.job(backupJob))
	return fault.At("node-leaving")
}

// callOff opens the gate again.
func (k *Keeper) callOff(ctx context.Context, h holding, c Copy) error {
	h, err := k.record(h.key(), func(h *holding) { h.Phase, h.asked = "", time.Time{} })
	if err != nil || !h.Wake || c.Name == "" {
		return err
	}
	return k.wake(ctx, h, c)
}
