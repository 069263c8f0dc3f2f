package workspace

import (
	"context"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

// leaseGrace is how long a new daemon gives the clients of the last to take their leases up again.
const leaseGrace = 15 * time.Second

// leases counts who holds each. A workspace that was created under a lease is
// a throwaway: it is removed when nobody holds that lease any more.
type leases struct {
	mu      sync.Mutex
	holders map[string]int
	// settled says that the grace is over, so a lease that is not held is abandoned.
	settled bool
}

func (l *leases) add(id string, n int) (holders int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holders == nil {
		l.holders = map[string]int{}
	}
	if l.holders[id] += n; l.holders[id] == 0 {
		delete(l.holders, id)
	}
	return l.holders[id]
}

// abandoned reports whether a workspace's lease has run out. dropped is one that just has.
func (l *leases) abandoned(id, dropped string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return id != "" && l.holders[id] == 0 && (l.settled || id == dropped)
}

func (r *removal) checkLease(id string) error {
	if id != "" && (names.CheckSnapshot(id) != nil || r.leases.abandoned(id, "")) {
		return problem.New(problem.Conflict, "nobody holds the lease %q", id).Next("take the lease first, and keep its connection open")
	}
	return nil
}

// HoldLease keeps the workspaces of a lease until release. With abandon, they
// are then removed; without, they wait for the holder to come back to the next daemon.
func (r *removal) HoldLease(id string) (release func(abandon bool), err error) {
	if names.CheckSnapshot(id) != nil {
		return nil, problem.New(problem.Invalid, "%q cannot name a lease", id).Next("use up to 128 random letters and digits")
	}
	r.leases.add(id, 1)
	return func(abandon bool) {
		// A lease that is kept stays counted, for as long as this daemon lasts.
		if abandon && r.leases.add(id, -1) == 0 {
			r.removeAbandoned(id)
		}
	}, nil
}

// SettleLeases removes, after the grace, the throwaways whose holders died while there was no daemon.
func (r *removal) SettleLeases(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-time.After(timeouts.Scale(leaseGrace)):
	}
	r.leases.mu.Lock()
	r.leases.settled = true
	r.leases.mu.Unlock()
	r.removeAbandoned("")
}

func (r *removal) removeAbandoned(dropped string) {
	abandoned := func(name string) bool {
		saved, err := readRecord(r.home.Workspace(name))
		return err == nil && r.leases.abandoned(saved.Lease, dropped)
	}
	r.moving.RLock()
	all, _ := r.names() // the next daemon tries again
	all = slices.DeleteFunc(all, func(name string) bool { return !abandoned(name) })
	r.moving.RUnlock()
	for i := 0; i < len(all); i++ {
		if name := all[i]; abandoned(name) {
			r.removeIf(name, abandoned)
		}
		// It may have been renamed meanwhile.
		all = append(all, slices.DeleteFunc(r.RenamedFrom(all[i]), func(now string) bool { return slices.Contains(all, now) })...)
	}
}

func (r *removal) removeIf(name string, abandoned func(name string) bool) {
	r.locks.interrupt(name)
	_, release, err := r.locks.lock(context.Background(), name)
	if err != nil {
		return // someone else is removing it
	}
	defer release()
	// It may have been kept meanwhile, or its name be another's by now.
	if w, err := r.observe(name); err == nil && abandoned(name) {
		if err := r.discard(context.Background(), w, "its lease ended"); err != nil {
			r.log.Error("could not remove a throwaway workspace", "name", name, "error", err)
		}
	}
}

// Keep makes a throwaway workspace an ordinary one.
func (r *removal) Keep(ctx context.Context, name string) (api.Workspace, error) {
	return r.change(ctx, name, func(_ context.Context, w *workspace) error {
		w.record.Lease = ""
		return w.record.write(w.dir)
	})
}
