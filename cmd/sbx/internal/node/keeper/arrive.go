package keeper

import (
	"context"
	"fmt"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// claim takes over a workspace that has been let go, or that was this node's before its disk was replaced. The caller has the copy's job.
func (k *Keeper) claim(ctx context.Context, id key, o *cluster.Workspace) (err error) {
	s := &o.Status
	_, name := o.Names()
	switch {
	case k.holds(id):
		return nil // an older copy must be set aside first
	case s.Backup == nil && o.DeletionTimestamp != nil:
		return k.Cluster.Workspaces.Discard(ctx, o)
	case s.Backup == nil && s.State == cluster.Lost && s.Problem == k.noCopy():
		return nil
	case s.Backup == nil:
		s.State, s.Problem = cluster.Lost, k.noCopy()
		_, err := k.Cluster.Workspaces.UpdateStatus(ctx, o)
		return err
	case s.Move == nil:
		s.Move, s.Wake = &cluster.Move{From: k.Name, LostAt: new(time.Now().UTC())}, s.Wake || s.State == api.Running
	}
	if s.Move.LostAt != nil && s.Move.BackupAt == nil {
		s.Move.BackupAt = new(s.Backup.TakenAt)
		s.Recovered, s.Notices = s.Move, with(s.Notices, recoveryNotice(name, *s.Move, *s.Backup))
	}
	s.Node, s.Epoch, s.State, s.Problem, s.Leaving = k.Name, s.Epoch+1, cluster.Moving, "", false
	if o, err = k.Cluster.Workspaces.UpdateStatus(ctx, o); err == nil {
		err = fault.At("node-claimed")
	}
	if err != nil {
		return err
	}
	k.jobs.cancel(id.job(backupJob))
	s = &o.Status
	k.Log.Info("taking over", "workspace", o.Name, "from", s.Move.From, "backup", s.Backup.Address)
	_, err = k.record(id, func(h *holding) {
		*h = holding{Record: Record{
			Tenant: id.tenant, ID: id.id, Name: name, Epoch: s.Epoch, Phase: arriving, Wake: s.Wake,
			Backup: *s.Backup, Offered: s.Backup.Address, Counted: s.Backup.Address,
			Spent: without(h.Spent, s.Backup.Address), Notices: with(s.Notices, h.Notices...),
		}}
	})
	k.jobs.stir(id.job(copyJob))
	return err
}

func (k *Keeper) noCopy() string {
	return "the node " + k.Name + " no longer has it, and it has no backup; put that node's state directory back, or remove it with `sbx rm --force`"
}

func recoveryNotice(name string, move cluster.Move, backup cluster.Backup) string {
	text := fmt.Sprintf("%s lost its node %s, and is back from its backup of %s", name, move.From, backup.TakenAt.UTC().Format("2006-01-02 15:04:05 MST"))
	if backup.Current {
		return text + "; it had slept since, as far as is known"
	}
	age := max(move.LostAt.Sub(backup.TakenAt).Round(time.Second), time.Second)
	text += fmt.Sprintf(", which was %s old by then; what it wrote after that is not here", units.FormatDuration(age))
	if !backup.Memory {
		text += ", nor are its processes"
	}
	return text
}

// passOn lets go of a workspace that could not be adopted. The record goes first, so after a failure it is claimed anew.
func (k *Keeper) passOn(ctx context.Context, h holding, o *cluster.Workspace) error {
	if err := k.forget(h); err != nil {
		return err
	}
	o.Status.Node, o.Status.Problem = "", ""
	_, err := k.Cluster.Workspaces.UpdateStatus(ctx, o)
	return err
}

// adopt makes the copy of a workspace that has been claimed. One whose object was deleted by force
// is given up only after a try, since its backup may have volumes, which are to outlast it.
func (k *Keeper) adopt(ctx context.Context, h holding, c Copy, found bool, o *cluster.Workspace) (_ holding, _ Copy, _ bool, err error) {
	id, stamp := h.key(), ""
	if !found {
		if o != nil && o.DeletionTimestamp != nil && cluster.Forced(o) && h.troubles[adopting] != "" {
			return h, c, false, nil
		}
		if err = k.Host.Adopt(ctx, h.Tenant, h.Name, h.Backup.Address); err == nil {
			err = fault.At("node-adopted")
		}
		if err == nil {
			c, found, err = k.find(ctx, h)
		}
		if stamp = c.Stamp; err == nil && !found {
			err = problem.New(problem.Conflict, "the backup %s is of another workspace", h.Backup.Address)
		}
	}
	if k.trouble(id, adopting, "it could not be brought from its backup to the node "+k.Name+", which is tried again", err) != nil {
		if h, _ = k.holding(id); o != nil && o.Status.Node == k.Name && o.Status.Problem != h.problem() {
			o.Status.Problem = h.problem()
			_, _ = k.Cluster.Workspaces.UpdateStatus(ctx, o) // the next try repeats it
		}
		return h, c, false, err
	}
	h, err = k.record(id, func(h *holding) { h.Phase, h.Stamp = "", stamp })
	return h, c, true, err
}
