package keeper

import (
	"slices"

	"sbx/cmd/sbx/internal/cluster"
)

// Tell gives what the user of a workspace has yet to be told. It does so until told is called.
func (k *Keeper) Tell(c Call) (notices []string, told func()) {
	k.mu.Lock()
	h := k.holdingFor(c)
	k.mu.Unlock()
	return h.Notices, func() {
		if len(h.Notices) == 0 {
			return
		}
		// If this cannot be saved, they are at worst told again.
		_, _ = k.record(h.key(), func(now *holding) {
			now.Notices, now.Told = without(now.Notices, h.Notices...), with(now.Told, h.Notices...)
		})
		k.jobs.stir(h.key().job(copyJob))
	}
}

// TellAll is for a list. It repeats a workspace's notices until Tell has given them, and gives those of one that is gone once.
func (k *Keeper) TellAll(tenant string) (notices []string) {
	for _, h := range k.allHoldings() {
		if h.Tenant != tenant || len(h.Notices) == 0 || h.Phase == superseded {
			continue
		}
		if notices = append(notices, h.Notices...); h.Phase == gone {
			_, _ = k.record(h.key(), func(now *holding) { now.Notices = without(now.Notices, h.Notices...) })
		}
	}
	slices.Sort(notices)
	return notices
}

// Remainder describes a copy for someone who waits for the node to be empty.
func (k *Keeper) Remainder(c Copy) cluster.Remainder {
	if c.Throwaway {
		return cluster.Remainder{Tenant: c.Tenant, Kind: "throwaway", Name: c.Name}
	}
	h, _ := k.holding(c.key())
	why := h.problem()
	if o := k.Cluster.Workspaces.Get(h.object()); why == "" && o != nil && o.Status.Move != nil {
		why = o.Status.Problem // the copy stays until the next node has the workspace
	}
	return cluster.Remainder{Tenant: c.Tenant, Kind: "workspace", Name: c.Name, Moves: true, Problem: why}
}

// Owes reports whether a tenant has backups that are yet to be deleted.
func (k *Keeper) Owes(tenant string) bool {
	return slices.ContainsFunc(k.allHoldings(), func(h holding) bool { return h.Tenant == tenant && (h.Purge || len(h.Spent) > 0) })
}

// Counts are for metrics.
type Counts struct {
	All, Running int
	// Lasting is the workspaces that have a record. Of those, Unprotected have no backup that counts, and Troubled a problem.
	Lasting, Unprotected, Troubled, Moving int
}

// Counts describes the ledger.
func (k *Keeper) Counts() (n Counts) {
	k.mu.Lock()
	n.All, n.Running = k.workspaces, k.running
	k.mu.Unlock()
	for _, h := range k.allHoldings() {
		for count, holds := range map[*int]bool{&n.Lasting: true, &n.Unprotected: h.Counted == "", &n.Troubled: h.problem() != "", &n.Moving: h.Phase != ""} {
			if holds && h.Phase != gone {
				*count++
			}
		}
	}
	return n
}
