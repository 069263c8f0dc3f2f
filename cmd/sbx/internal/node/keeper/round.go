package keeper

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

const (
	// roundEvery is how soon a change that no call made, such as an idle pause, is noticed.
	roundEvery = time.Second
	roundGap   = 100 * time.Millisecond
	// listLimit keeps a daemon that hangs from holding up the other tenants for long.
	listLimit = 10 * time.Second
)

// round starts a job for all that is not as it should be. It judges by the watched objects, and the jobs by fresh ones.
func (k *Keeper) round(ctx context.Context) {
	copies, listed := k.survey(ctx)
	byID, byName := map[key]Copy{}, map[string]Copy{}
	for _, c := range copies {
		byID[c.key()], byName[cluster.WorkspaceName(c.Tenant, c.Name)] = c, c
		if c.lasting() && !k.holds(c.key()) {
			k.startName(ctx, c.Tenant, c.Name)
		}
	}
	for _, h := range k.allHoldings() {
		c, found := byID[h.key()]
		if broken := byName[h.object()]; !found && broken.State == api.Broken && broken.ID == "" {
			c, c.ID = broken, h.ID
		}
		if listed(h.Tenant) {
			k.startCopy(ctx, k.see(h.key(), c), c)
		}
	}
	for _, name := range k.index.objectsHere() {
		o := k.Cluster.Workspaces.Get(name)
		if o == nil {
			continue
		}
		tenant, short := o.Names()
		if o.Applied() && o.DeletionTimestamp != nil {
			k.cancelCreate(o)
		}
		if !k.holds(key{tenant, o.Status.ID}) && !k.claimed(name) && (o.Status.ID != "" || !byName[name].lasting()) {
			k.startName(ctx, tenant, short)
		}
	}
	k.jobs.forget(time.Now().Add(-2 * lastRest))
}

// survey lists the workspaces of all tenants. listed says whether a tenant's daemon answered.
func (k *Keeper) survey(ctx context.Context) (copies []Copy, listed func(tenant string) bool) {
	tenants, err := k.Host.Tenants()
	if err != nil {
		k.Log.Error("could not list the tenants", "error", err)
		return nil, func(string) bool { return false }
	}
	ctx, cancel := timeouts.Within(ctx, listLimit)
	defer cancel()
	lists, failures := make([][]Copy, len(tenants)), make([]error, len(tenants))
	var listing sync.WaitGroup
	for i, tenant := range tenants {
		listing.Go(func() { lists[i], failures[i] = k.Host.List(ctx, tenant) })
	}
	listing.Wait()
	copies = slices.Concat(lists...)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.workspaces, k.running = len(copies), 0
	for _, c := range copies {
		if c.State == api.Running || c.State == api.Creating {
			k.running++
		}
	}
	return copies, func(tenant string) bool {
		at := slices.Index(tenants, tenant)
		return at < 0 || failures[at] == nil
	}
}

func (k *Keeper) see(id key, c Copy) holding {
	changed := false
	h := k.note(id, func(h *holding) {
		if changed, h.seen = !reflect.DeepEqual(h.seen, c), c; c.State != api.Running {
			h.awake = time.Time{}
		} else if h.awake.IsZero() {
			h.awake = time.Now()
		}
	})
	if changed {
		k.jobs.stir(id.job(copyJob), id.job(backupJob))
	}
	return h
}

func (k *Keeper) startCopy(ctx context.Context, h holding, c Copy) {
	id := h.key()
	if h.ID == "" {
		return // it has just gone
	}
	if h.Phase != gone && !k.settled(h, c) {
		k.start(ctx, id.job(copyJob), func(ctx context.Context) error { return k.tendCopy(ctx, id) })
	}
	if k.backupDue(h, c) || len(h.Spent) > 0 || h.Purge && h.Phase == gone {
		k.start(ctx, id.job(backupJob), func(ctx context.Context) error { return k.tendBackups(ctx, id) })
	}
}

func (k *Keeper) startName(ctx context.Context, tenant, name string) {
	k.start(ctx, jobID{nameJob, tenant, name}, func(ctx context.Context) error { return k.tendName(ctx, tenant, name) })
}

func (k *Keeper) start(ctx context.Context, id jobID, work func(context.Context) error) {
	k.jobs.start(ctx, id, func(ctx context.Context) {
		// That the API server is away is logged once, by the lease.
		if err := work(ctx); err != nil && ctx.Err() == nil && k.inTouch.Load() {
			k.Log.Warn("a step is to be tried again", "for", id.kind, "tenant", id.tenant, "of", id.what, "error", err)
		}
	})
}

// settled reports whether a copy, its record and its object agree, and nothing is asked of them.
func (k *Keeper) settled(h holding, c Copy) bool {
	o := k.Cluster.Workspaces.Get(h.object())
	return o != nil && h.Phase == "" && c.Name == h.Name && !h.Wake && h.counts() && len(h.Told) == 0 && !h.unsure(k.mark()) &&
		o.DeletionTimestamp == nil && slices.Contains(o.Finalizers, cluster.Finalizer) && !k.wantedElsewhere(o) && h.asked.IsZero() &&
		len(k.index.objectsOf(h.key())) == 1 && slices.Equal(h.Notices, o.Status.Notices) && sameStatus(o.Status, k.statusOf(h, c, o.Status))
}
