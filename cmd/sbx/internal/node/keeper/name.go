package keeper

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// retryCreate is how long an applied object whose create failed waits, unless its spec changes.
const retryCreate = time.Minute

// A failure is that of the last create of an applied object. One with no time is under way.
type failure struct {
	uid        types.UID
	generation int64
	at         time.Time
	final      bool
}

// tendName takes the next step for a name that the ledger does not have: a new copy, or an object with no copy.
func (k *Keeper) tendName(ctx context.Context, tenant, name string) error {
	c, err := k.Host.Get(ctx, tenant, name)
	if err == nil && c.lasting() && !k.holds(c.key()) {
		return k.enrol(ctx, c)
	}
	o, err := k.Cluster.Workspaces.Fetch(ctx, cluster.WorkspaceName(tenant, name))
	if problem.Is(err, problem.NotFound) || err == nil && (o.Node() != k.Name || k.claimed(o.Name) || k.ousted.Load() || k.stopping.Load()) {
		return nil
	} else if err != nil {
		return err
	}
	// With no claim on the name, whatever made the object has ended, and this look is final.
	c, err = k.Host.Get(ctx, tenant, name)
	switch id := (key{tenant, o.Status.ID}); {
	case err != nil && !problem.Is(err, problem.NotFound):
		return err
	case id.id != "" && (c.ID == id.id || k.holds(id) || !k.joined.Load()):
		return nil
	case id.id != "":
		return k.jobs.do(ctx, id.job(copyJob), func(ctx context.Context) error { return k.claim(ctx, id, o) })
	case err == nil && !c.Throwaway:
		return nil // the copy's own job gives it the object
	case !o.Applied() || o.DeletionTimestamp != nil:
		k.setFailure(o.Name, nil)
		return k.Cluster.Workspaces.Discard(ctx, o)
	}
	return k.make(ctx, o)
}

// enrol begins the record of a copy.
func (k *Keeper) enrol(ctx context.Context, c Copy) error {
	return k.jobs.do(ctx, c.key().job(copyJob), func(ctx context.Context) error {
		// The job before this one may have dropped it.
		if now, err := k.Host.Get(ctx, c.Tenant, c.Name); err != nil || now.ID != c.ID || k.holds(c.key()) {
			return nil
		}
		_, err := k.record(c.key(), func(h *holding) {
			*h = holding{Record: Record{Tenant: c.Tenant, ID: c.ID, Name: c.Name, Spent: h.Spent, Notices: h.Notices}}
		})
		if err != nil {
			return err
		}
		return k.tendCopy(ctx, c.key())
	})
}

// make creates the workspace of an applied object.
func (k *Keeper) make(ctx context.Context, o *cluster.Workspace) (err error) {
	k.mu.Lock()
	last := k.failures[o.Name]
	k.mu.Unlock()
	if last.uid == o.UID && last.generation == o.Generation && (last.final || time.Since(last.at) < retryCreate) {
		return nil
	}
	tenant, name := o.Names()
	attempt := failure{uid: o.UID, generation: o.Generation}
	if cluster.Protect(o) {
		if o, err = k.Cluster.Workspaces.Update(ctx, o); err != nil {
			return err
		}
	}
	// From here on it is not placed again, since it may exist.
	o.Status.Node, o.Status.State, o.Status.Problem = k.Name, api.Creating, ""
	if o, err = k.Cluster.Workspaces.UpdateStatus(ctx, o); err != nil {
		return err
	}
	k.setFailure(o.Name, &attempt)
	defer k.jobs.stir(jobID{nameJob, tenant, name})
	failed := k.create(ctx, o)
	if k.setFailure(o.Name, nil); failed == nil || ctx.Err() != nil {
		return failed
	}
	_, err = k.Cluster.Workspaces.EditStatus(ctx, o.Name, func(now *cluster.Workspace) error {
		if now.UID != o.UID || now.Status.ID != "" {
			return cluster.ErrUnchanged
		}
		now.Status.State, now.Status.Problem = cluster.Failed, sentence(failed)
		if !passing(failed) {
			now.Status.Node = "" // it certainly does not exist, so it may be placed again
		}
		return nil
	})
	if err == nil {
		attempt.at, attempt.final = time.Now(), problem.Is(failed, problem.Invalid) || problem.Is(failed, problem.Forbidden)
		k.setFailure(o.Name, &attempt)
	}
	return err
}

func (k *Keeper) create(ctx context.Context, o *cluster.Workspace) error {
	tenant, _ := o.Names()
	req, err := o.Request()
	if err != nil {
		return err
	}
	return k.Host.Create(ctx, tenant, req)
}

func (k *Keeper) setFailure(name string, f *failure) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if delete(k.failures, name); f != nil {
		k.failures[name] = *f
	}
}

// cancelCreate ends the create of an applied object, whose set-up may never end by itself.
func (k *Keeper) cancelCreate(o *cluster.Workspace) {
	k.mu.Lock()
	attempt, known := k.failures[o.Name]
	k.mu.Unlock()
	if tenant, name := o.Names(); known && attempt.at.IsZero() {
		k.jobs.cancel(jobID{nameJob, tenant, name})
	}
}
