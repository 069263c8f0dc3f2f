package workspace

import (
	"context"
	"sync"
	"time"

	"sbx/internal/fault"
	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/timers"
	"sbx/pkg/api"
	"sbx/workspace/internal/alarms"
)

// maxExpiring bounds the captures and shutdowns when many TTLs run out together, as after a suspend.
const maxExpiring = 8

// expiries reminds the manager of the deadlines that are stored with workspaces and snapshots.
type expiries struct {
	workspaces, snapshots *alarms.Set
	slots                 chan struct{}
	failures              sync.Map // by workspace ID, why its expiry last failed
}

func newExpiries() *expiries {
	return &expiries{workspaces: alarms.New(time.Now), snapshots: alarms.New(time.Now), slots: make(chan struct{}, maxExpiring)}
}

// KeepTimers fires TTLs and removes kept snapshots, until ctx ends or stop is
// called. stop waits until nothing of that is under way.
func (m *Manager) KeepTimers(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { m.expiries.workspaces.Run(ctx, m.workspaceAlarm) })
	loops.Go(func() { m.expiries.snapshots.Run(ctx, m.snapshotAlarm) })
	loops.Go(m.loadAlarms)
	return func() {
		cancel()
		loops.Wait()
	}
}

func (m *Manager) loadAlarms() {
	all, err := m.names()
	if err != nil {
		m.log.Error("could not look for TTLs", "error", err)
	}
	for _, name := range all {
		settings, _ := timers.Read(m.home.Workspace(name))
		m.expiries.workspaces.Add(name, settings.ExpiresAt)
	}
	list, err := m.snapshots.List()
	if err != nil {
		m.log.Error("could not look for kept snapshots", "error", err)
	}
	for _, s := range list {
		if s.ExpiresAt != nil {
			m.expiries.snapshots.Add(s.Name, *s.ExpiresAt)
		}
	}
}

func (m *Manager) workspaceAlarm(ctx context.Context, name string) error {
	err := m.with(ctx, name, func(ctx context.Context, w *observed) error {
		select {
		case m.expiries.slots <- struct{}{}:
			defer func() { <-m.expiries.slots }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if _, err := m.expire(ctx, w); err != nil {
			m.expiries.failures.Store(w.record.ID, err.Error())
			return err
		}
		// The alarm may have been early, if the clock was set back.
		settings, _ := timers.Read(w.dir)
		m.expiries.workspaces.Put(name, settings.ExpiresAt)
		return nil
	})
	if err == nil || !m.exists(name) {
		return nil
	}
	m.log.Error("an expiry failed", "name", name, "error", err)
	return err
}

// expire fires the TTL if it is due, and names the snapshot if that deleted
// the workspace. The TTL stays due, and so holds the workspace, until the last
// step; each step before that can be repeated after a crash.
func (m *Manager) expire(ctx context.Context, w *observed) (kept string, err error) {
	settings, _ := timers.Read(w.dir)
	if !settings.Due(time.Now()) {
		return "", nil
	}
	m.log.Info("expiring", "name", w.name, "action", settings.OnExpire)
	if settings.OnExpire == api.ExpireStop {
		err = m.stop(ctx, w)
	} else {
		err = m.pause(ctx, w)
	}
	if err == nil {
		err = fault.At("expiry-asleep")
	}
	switch {
	case err != nil:
		return "", err
	case settings.OnExpire == api.ExpireDelete:
		w.state = api.Paused
		return m.keepAndDelete(ctx, w)
	}
	return "", m.saveTimers(ctx, w, settings.Fired())
}

func (m *Manager) keepAndDelete(ctx context.Context, w *observed) (kept string, err error) {
	kept = w.name + "-expired-" + w.record.ID[:min(len(w.record.ID), 8)]
	if origin, _, err := m.snapshots.Inspect(kept); err == nil && origin.ExpiresAt != nil {
		// An attempt that was cut short left it, and the workspace may have changed since.
		if err := m.snapshots.Remove(kept); err != nil {
			return "", err
		}
	} else if m.snapshots.Exists(kept) {
		kept = m.snapshotName(kept)
	}
	until := time.Now().UTC().Add(timers.Keep)
	origin := w.origin()
	origin.ExpiresAt = &until
	if _, err := m.snapshots.Take(ctx, kept, origin, func(dst layout.Machine) error { return m.capture(ctx, w, dst) }); err != nil {
		return "", err
	}
	m.expiries.snapshots.Put(kept, until)
	if err := fault.At("expiry-kept"); err != nil {
		return "", err
	}
	if err := m.discard(ctx, w, "it expired, and is kept as the snapshot "+kept); err != nil {
		return "", err
	}
	m.expiries.failures.Delete(w.record.ID)
	m.log.Info("deleted a workspace that expired", "name", w.name, "snapshot", kept)
	return kept, nil
}

func (m *Manager) snapshotAlarm(_ context.Context, name string) error {
	origin, _, err := m.snapshots.Inspect(name)
	switch {
	case problem.Is(err, problem.NotFound), err == nil && origin.ExpiresAt == nil:
		return nil
	case err != nil:
		return err
	case time.Now().Before(*origin.ExpiresAt):
		m.expiries.snapshots.Add(name, *origin.ExpiresAt)
		return nil
	}
	m.log.Info("removing a snapshot that was kept after an expiry", "name", name)
	return m.snapshots.Remove(name)
}
