package keeper

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
)

// maxNotices keeps the latest.
const maxNotices = 8

// reconcile gives a copy that counts one object, with its name and its status. The result is nil if that must wait.
func (k *Keeper) reconcile(ctx context.Context, h holding, c Copy, o *cluster.Workspace, twins []*cluster.Workspace) (_ *cluster.Workspace, _ holding, err error) {
	if h.Stamp != "" && (o == nil || o.Status.Epoch < h.Epoch) {
		// With the object lost, another node with a copy may have deleted the backup.
		if h, err = k.record(h.key(), func(h *holding) { h.Stamp = "" }); err != nil {
			return nil, h, err
		}
	}
	if o != nil {
		if o, h, err = k.report(ctx, h, c, o); err != nil {
			return nil, h, err
		}
	}
	if name := cluster.WorkspaceName(c.Tenant, c.Name); o == nil || o.Name != name {
		// The new object is complete before the old one goes, so the backup is never without one.
		old := o
		if o, err = k.vacancy(ctx, h, c); err != nil || o == nil {
			return nil, h, err
		}
		if old != nil {
			o.Status = old.Status
			o.Status.ID, twins = "", append(twins, old)
		}
		if o, h, err = k.report(ctx, h, c, o); err == nil {
			err = fault.At("node-bound")
		}
		if err != nil {
			return nil, h, err
		}
	}
	for _, twin := range twins {
		// One with a lower epoch is left by a rename that a failover overtook.
		if twin.Name != o.Name && err == nil {
			err = k.Cluster.Workspaces.Discard(ctx, twin)
		}
	}
	if err == nil && h.Name != c.Name {
		h, err = k.record(h.key(), func(h *holding) { h.Name = c.Name })
	}
	if err == nil && cluster.Protect(o) {
		o, err = k.Cluster.Workspaces.Update(ctx, o)
	}
	return o, h, err
}

// vacancy gives the object that a copy is to have, making it if need be. If the name is another workspace's, the copy yields.
func (k *Keeper) vacancy(ctx context.Context, h holding, c Copy) (*cluster.Workspace, error) {
	name := cluster.WorkspaceName(c.Tenant, c.Name)
	o, err := k.Cluster.Workspaces.Fetch(ctx, name)
	if problem.Is(err, problem.NotFound) {
		return k.Cluster.Workspaces.Create(ctx, k.reservation(name, ""))
	} else if err != nil {
		return nil, err
	}
	holder, _ := k.Cluster.Node(o.Holder())
	other, known := k.holding(key{c.Tenant, o.Status.ID})
	switch {
	case o.Status.ID == h.ID && k.taken(h, o):
		return nil, nil // the next round sets the copy aside
	case o.Status.ID == h.ID, o.Status.ID == "" && cmp.Or(o.Holder(), k.Name) == k.Name:
		return o, nil
	case o.Status.ID == "" && !o.Applied() && holder.Live, known && other.Phase == "" && o.Holder() == k.Name:
		return nil, nil // the name may be free in a moment
	}
	to := names.WithSuffix(c.Name, fmt.Sprintf("-was-%.6s", h.ID))
	notice := fmt.Sprintf("%s was named %s, but another workspace has taken that name", to, c.Name)
	if err := k.Host.Rename(ctx, c, to); err != nil {
		return nil, err
	}
	k.Log.Warn(notice, "tenant", c.Tenant)
	_, err = k.record(h.key(), func(h *holding) { h.Notices = with(h.Notices, notice) })
	return nil, err
}

// report writes the status if it has changed. The object's version fences the write, so its success shows that the copy still counts.
func (k *Keeper) report(ctx context.Context, h holding, c Copy, o *cluster.Workspace) (_ *cluster.Workspace, _ holding, err error) {
	if h.Epoch == 0 && o.Status.ID == h.ID && o.Status.Backup != nil {
		// The record was lost.
		h, err = k.record(h.key(), func(h *holding) {
			h.Backup, h.Offered, h.Counted = *o.Status.Backup, o.Status.Backup.Address, o.Status.Backup.Address
		})
	} else if h, _ = k.holding(h.key()); h.Offered != h.Backup.Address {
		h, err = k.record(h.key(), func(h *holding) { h.Offered = h.Backup.Address })
	}
	if err != nil {
		return nil, h, err
	}
	if want := k.statusOf(h, c, o.Status); !sameStatus(want, o.Status) {
		next := *o
		next.Status = want
		if o, err = k.Cluster.Workspaces.UpdateStatus(ctx, &next); err != nil {
			return nil, h, err
		}
	}
	if h.Epoch == o.Status.Epoch && h.counts() && len(h.Told) == 0 && slices.Equal(h.Notices, o.Status.Notices) {
		return o, h, nil
	}
	sent := h
	h, err = k.record(h.key(), func(h *holding) {
		if h.Epoch = o.Status.Epoch; h.Counted != sent.Backup.Address {
			h.Spent, h.Counted = with(h.Spent, h.Counted), sent.Backup.Address
		}
		h.Notices = without(with(o.Status.Notices, without(h.Notices, sent.Notices...)...), h.Told...)
		h.Told = without(h.Told, sent.Told...)
	})
	if !sent.counts() {
		k.jobs.stir(h.key().job(backupJob))
	}
	return o, h, err
}

// statusOf has nothing that changes with the clock alone, so a workspace that is left alone costs the API server nothing.
func (k *Keeper) statusOf(h holding, c Copy, s cluster.WorkspaceStatus) cluster.WorkspaceStatus {
	// A first epoch is the time, so that a workspace that is undeleted starts above its earlier copies.
	s.ID, s.Node, s.Epoch = h.ID, k.Name, cmp.Or(h.Epoch, s.Epoch, time.Now().UnixMilli())
	s.State, s.Problem, s.CPUModel, s.Runtime = c.State, cmp.Or(h.problem(), c.Problem), k.cpuModel, k.runtime
	s.Summary = c.Summary
	s.Wake, s.Leaving, s.ExpiresAt, s.Backup = h.Wake, h.Phase == leaving || h.Phase == released, nil, nil
	if !c.ExpiresAt.IsZero() {
		s.ExpiresAt = new(c.ExpiresAt.UTC().Truncate(time.Second))
	}
	if h.Backup.Address != "" {
		s.Backup = new(h.Backup)
		s.Backup.Current = h.current(c)
	}
	if s.Move != nil && (!h.Wake || s.Move.From == k.Name) {
		s.Move = nil
	}
	s.Notices = without(with(s.Notices, h.Notices...), h.Told...)
	s.Notices = s.Notices[max(0, len(s.Notices)-maxNotices):]
	return s
}

func sameStatus(a, b cluster.WorkspaceStatus) bool {
	first, _ := json.Marshal(a) // plain data cannot fail
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
