package workspace

import (
	"context"
	"sync"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/workspace/internal/alarms"
	"sbx/workspace/internal/allowance"
)

// maxExpiring bounds the captures and shutdowns when many timers run out together, as after a suspend.
const maxExpiring = 8

// expiry keeps the deadlines that are stored with workspaces and snapshots.
type expiry struct {
	*stateDir
	power   *power
	removal *removal

	workspaceAlarms, snapshotAlarms *alarms.Set
	slots                           chan struct{}
}

// KeepTimers fires TTLs, takes checkpoints and removes kept snapshots, until ctx ends or
// stop is called. stop waits until nothing of that is under way.
func (e *expiry) KeepTimers(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { e.workspaceAlarms.Run(ctx, e.workspaceAlarm) })
	loops.Go(func() { e.snapshotAlarms.Run(ctx, e.snapshotAlarm) })
	loops.Go(func() { e.checkpointAlarms.Run(ctx, e.checkpointAlarm) })
	loops.Go(e.loadAlarms)
	return func() {
		cancel()
		loops.Wait()
	}
}

func (e *expiry) loadAlarms() {
	all, err := e.names()
	if err != nil {
		e.log.Error("could not look for TTLs", "error", err)
	}
	for _, name := range all {
		settings, _ := timers.Read(e.home.Workspace(name))
		e.workspaceAlarms.Add(name, settings.ExpiresAt)
		e.remindOfCheckpoints(name, settings)
		e.remindOfOffload(name, settings)
	}
	list, err := e.snapshots.List()
	if err != nil {
		e.log.Error("could not look for kept snapshots", "error", err)
	}
	for _, s := range list {
		if s.ExpiresAt != nil {
			e.snapshotAlarms.Add(s.Name, *s.ExpiresAt)
		}
	}
}

func (e *expiry) takeSlot(ctx context.Context) (release func(), _ error) {
	select {
	case e.slots <- struct{}{}:
		return func() { <-e.slots }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (e *expiry) workspaceAlarm(ctx context.Context, name string) error {
	err := e.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		release, err := e.takeSlot(ctx)
		if err != nil {
			return err
		}
		defer release()
		if _, err := e.expire(ctx, w); err != nil {
			e.expiryFailures.Store(w.record.ID, err.Error())
			return err
		}
		// The alarm may have been early, if the clock was set back.
		settings, _ := timers.Read(w.dir)
		e.workspaceAlarms.Put(name, settings.ExpiresAt)
		return nil
	})
	if err == nil || !e.exists(name) {
		return nil
	}
	e.log.Error("an expiry failed", "name", name, "error", err)
	return err
}

// expire fires the TTL if it is due, and names the snapshot if that deleted
// the workspace. The TTL stays due, and so holds the workspace, until the last
// step; each step before that can be repeated after a crash.
func (e *expiry) expire(ctx context.Context, w *workspace) (kept string, err error) {
	settings, _ := timers.Read(w.dir)
	if !settings.Due(time.Now()) {
		return "", nil
	}
	e.log.Info("expiring", "name", w.name, "action", settings.OnExpire)
	switch settings.OnExpire {
	case api.ExpireDiscard:
		e.expiryFailures.Delete(w.record.ID)
		return "", e.removal.discard(ctx, w, "it expired")
	case api.ExpireStop:
		err = e.power.stop(ctx, w)
	default:
		err = e.power.pause(ctx, w)
	}
	if err == nil {
		err = fault.At("expiry-asleep")
	}
	switch {
	case err != nil:
		return "", err
	case settings.OnExpire == api.ExpireDelete:
		w.state = api.Paused
		return e.keepAndDelete(ctx, w)
	}
	return "", e.saveTimers(ctx, w, settings.Fired())
}

func (e *expiry) keepAndDelete(ctx context.Context, w *workspace) (kept string, err error) {
	kept = w.name + "-expired-" + w.record.ID[:min(len(w.record.ID), 8)]
	if origin, _, err := e.snapshots.Inspect(kept); err == nil && origin.ExpiresAt != nil {
		// An attempt that was cut short left it, and the workspace may have changed since.
		if err := e.snapshots.Remove(kept); err != nil {
			return "", err
		}
	} else if e.snapshots.Exists(kept) {
		kept = e.snapshotName(kept)
	}
	until := time.Now().UTC().Add(timers.Keep)
	origin := w.origin()
	origin.ExpiresAt = &until
	if _, err := e.snapshots.Take(allowance.Exempt(ctx), kept, origin, func(dst layout.Machine) error { return e.power.capture(ctx, w, dst) }); err != nil {
		return "", err
	}
	e.snapshotAlarms.Put(kept, until)
	if err := fault.At("expiry-kept"); err != nil {
		return "", err
	}
	if err := e.removal.discard(ctx, w, "it expired, and is kept as the snapshot "+kept); err != nil {
		return "", err
	}
	e.expiryFailures.Delete(w.record.ID)
	e.log.Info("deleted a workspace that expired", "name", w.name, "snapshot", kept)
	return kept, nil
}

func (e *expiry) snapshotAlarm(_ context.Context, name string) error {
	origin, _, err := e.snapshots.Inspect(name)
	switch {
	case problem.Is(err, problem.NotFound), err == nil && origin.ExpiresAt == nil:
		return nil
	case err != nil:
		return err
	case time.Now().Before(*origin.ExpiresAt):
		e.snapshotAlarms.Add(name, *origin.ExpiresAt)
		return nil
	}
	e.log.Info("removing a snapshot that was kept after an expiry", "name", name)
	return e.snapshots.Remove(name)
}
