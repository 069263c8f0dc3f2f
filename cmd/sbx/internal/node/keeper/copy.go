package keeper

import (
	"context"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// tendCopy takes the next steps for a workspace that the ledger has.
func (k *Keeper) tendCopy(ctx context.Context, id key) error {
	h, known := k.holding(id)
	if !known || h.Phase == gone {
		return nil
	}
	c, found, err := k.find(ctx, h)
	if err != nil {
		return err
	}
	if h.Phase == superseded {
		return k.setAside(ctx, h, c, found)
	}
	mark := k.mark()
	o, twins, err := k.objectOf(ctx, h)
	if err == nil && o == nil && h.Epoch != 0 {
		// The watch may tell of a deletion before a renewal tells of the mark.
		mark, err = k.fetchMark(ctx)
	}
	if err != nil {
		if h.Phase == leaving && !k.stopping.Load() {
			// Nobody else can have it yet, and it is not to sleep for as long as the API server does.
			_ = k.callOff(ctx, h, c) // a later round wakes it if this did not
		}
		return err
	}
	if o == nil && (h.unsure(mark) || h.Phase == released) || o != nil && k.taken(h, o) {
		return k.supersede(ctx, h, c, found)
	}
	if o != nil {
		h = k.note(id, func(h *holding) { h.vouched = mark })
	}
	if h.Phase == arriving {
		if !found && h.troubles[adopting] != "" && o != nil && o.DeletionTimestamp == nil && k.wantedElsewhere(o) && k.obstacle(h, c, o) == nil {
			return k.passOn(ctx, h, o)
		}
		if h, c, found, err = k.adopt(ctx, h, c, found, o); err != nil {
			return err
		}
	}
	switch {
	case !found:
		return k.bury(ctx, h, append(twins, o)...)
	case h.Phase == released && o.Status.Node == "" && k.wantedElsewhere(o):
		return nil // the next node is yet to take it
	}
	if o, h, err = k.reconcile(ctx, h, c, o, twins); err != nil || o == nil || k.stopping.Load() {
		return err
	}
	if o.DeletionTimestamp != nil && h.Phase == "" {
		if stays, err := k.followDeletion(ctx, h, c, o); err != nil || !stays {
			return err
		}
	}
	if h.Phase == "" && h.Wake && (c.State == api.Running || time.Since(h.unwoken) > retryWake) {
		return k.wake(ctx, h, c)
	}
	return k.handOver(ctx, h, c, o)
}

// find looks for a copy, which may have been renamed, or have a record that cannot be read.
func (k *Keeper) find(ctx context.Context, h holding) (_ Copy, found bool, _ error) {
	named, err := k.Host.Get(ctx, h.Tenant, h.Name)
	if err == nil && named.ID == h.ID {
		return named, true, nil
	} else if err != nil && !problem.Is(err, problem.NotFound) {
		return Copy{}, false, err
	}
	all, err := k.Host.List(ctx, h.Tenant)
	if at := slices.IndexFunc(all, func(c Copy) bool { return c.ID == h.ID }); at >= 0 {
		return all[at], true, nil
	}
	if named.State == api.Broken && named.ID == "" && h.Phase != arriving {
		named.ID = h.ID
		return named, true, err
	}
	return Copy{}, false, err
}

// objectOf fetches the object that counts for a workspace, under whatever name, and any others with its ID.
func (k *Keeper) objectOf(ctx context.Context, h holding) (counts *cluster.Workspace, twins []*cluster.Workspace, err error) {
	names := k.index.objectsOf(h.key())
	for searched := false; ; searched = true {
		for _, name := range with([]string{h.object()}, names...) {
			o, err := k.Cluster.Workspaces.Fetch(ctx, name)
			switch {
			case err != nil && !problem.Is(err, problem.NotFound):
				return nil, nil, err
			case err != nil || o.Status.ID != h.ID:
			case counts == nil:
				counts = o
			case o.Status.Epoch > counts.Status.Epoch:
				counts, twins = o, append(twins, counts)
			default:
				twins = append(twins, o)
			}
		}
		// Only one that has had an object can have been given another name elsewhere.
		if counts != nil || h.Epoch == 0 || searched && len(names) == 0 {
			return counts, twins, nil
		}
		if names, err = k.census.objectsOf(ctx, k.Cluster, h.key()); err != nil {
			return nil, nil, err
		}
	}
}

// taken is the fence. An object with a lower epoch has come out of an old backup of etcd, and yields.
func (k *Keeper) taken(h holding, o *cluster.Workspace) bool {
	if h.Epoch == 0 {
		return o.Status.Node != k.Name
	}
	return o.Status.Epoch > h.Epoch || o.Status.Epoch == h.Epoch && o.Status.Node != "" && o.Status.Node != k.Name
}

// bury follows the removal of a workspace, by whatever means. Its backups go only after its objects, of which the last is the one that counts.
func (k *Keeper) bury(ctx context.Context, h holding, objects ...*cluster.Workspace) error {
	if err := fault.At("node-removed"); err != nil {
		return err
	}
	// Only the object shows that the backups are not another node's, and a kill may come just after it has gone.
	if h.Offered != "" && k.BackupEvery != 0 && !h.Purge && objects[len(objects)-1] != nil {
		_, _ = k.record(h.key(), func(h *holding) { h.Purge = true }) // at worst they are left in the store
	}
	for _, o := range objects {
		if o == nil {
			continue
		}
		if err := k.Cluster.Workspaces.Discard(ctx, o); err != nil {
			return err
		}
	}
	k.jobs.cancel(h.key().job(backupJob))
	_, err := k.record(h.key(), func(h *holding) {
		spent := with(h.Spent, h.unoffered())
		*h = holding{Record: Record{Tenant: h.Tenant, ID: h.ID, Name: h.Name, Phase: gone, Spent: spent, Purge: h.Purge}}
	})
	k.jobs.stir(h.key().job(backupJob))
	return err
}

// retryWake spaces the starts of a workspace that fails to start, each of which changes it.
const retryWake = 10 * time.Second

// wake pays the start that a move or a shutdown owes. What a retry would not mend is left to the user.
func (k *Keeper) wake(ctx context.Context, h holding, c Copy) error {
	var notice string
	if c.State != api.Running {
		release, err := k.starts.take(ctx)
		if err != nil {
			return err
		}
		defer release()
		if err = k.Host.Start(ctx, c); passing(err) || ctx.Err() != nil {
			k.note(h.key(), func(h *holding) { h.unwoken = time.Now() })
			return k.trouble(h.key(), waking, "it is yet to be started again", err)
		} else if err != nil {
			notice = c.Name + " was running, and could not be started again on the node " + k.Name + ": " + sentence(err)
		}
	}
	_, err := k.record(h.key(), func(h *holding) { h.Wake, h.troubles[waking], h.Notices = false, "", with(h.Notices, notice) })
	k.jobs.stir(h.key().job(copyJob))
	return err
}

// passing reports whether err may go away by itself.
func passing(err error) bool {
	return err != nil && slices.Contains([]problem.Code{problem.Unavailable, problem.Timeout, problem.Canceled, problem.Internal}, problem.From(err).Code)
}
