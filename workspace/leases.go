package workspace

import (
	"context"
	"sync"
	"time"

	"sbx/internal/names"
	"sbx/internal/patience"
	"sbx/internal/problem"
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

func (m *Manager) checkLease(id string) error {
	if id != "" && (names.CheckSnapshot(id) != nil || m.leases.abandoned(id, "")) {
		return problem.New(problem.Conflict, "nobody holds the lease %q", id).Next("take the lease first, and keep its connection open")
	}
	return nil
}

// HoldLease keeps the workspaces of a lease until release. With abandon, they
// are then removed; without, they wait for the holder to come back to the next daemon.
func (m *Manager) HoldLease(id string) (release func(abandon bool), err error) {
	if names.CheckSnapshot(id) != nil {
		return nil, problem.New(problem.Invalid, "%q cannot name a lease", id).Next("use up to 128 random letters and digits")
	}
	m.leases.add(id, 1)
	return func(abandon bool) {
		// A lease that is kept stays counted, for as long as this daemon lasts.
		if abandon && m.leases.add(id, -1) == 0 {
			m.removeAbandoned(id)
		}
	}, nil
}

// SettleLeases removes, after the grace, the throwaways whose holders died while there was no daemon.
func (m *Manager) SettleLeases(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-time.After(patience.Scale(leaseGrace)):
	}
	m.leases.mu.Lock()
	m.leases.settled = true
	m.leases.mu.Unlock()
	m.removeAbandoned("")
}

func (m *Manager) removeAbandoned(dropped string) {
	all, _ := m.names() // the next daemon tries again
	for _, name := range all {
		abandoned := func() bool {
			r, err := readRecord(m.home.Workspace(name))
			return err == nil && m.leases.abandoned(r.Lease, dropped)
		}
		if !abandoned() {
			continue
		}
		m.turns.interrupt(name)
		_, release, err := m.turns.take(context.Background(), name)
		if err != nil {
			continue // someone else is removing it
		}
		// It may have been kept meanwhile, or its name be another's by now.
		if w, err := m.observe(name); err == nil && abandoned() {
			if err := m.discard(context.Background(), w, "its lease ended"); err != nil {
				m.log.Error("could not remove a throwaway workspace", "name", name, "error", err)
			}
		}
		release()
	}
}

// Keep makes a throwaway workspace an ordinary one.
func (m *Manager) Keep(ctx context.Context, name string) (api.Workspace, error) {
	return m.change(ctx, name, func(_ context.Context, w *observed) error {
		w.record.Lease = ""
		return w.record.write(w.dir)
	})
}
