package workspace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// SetTimers changes a workspace's timers, and leaves it asleep if it is.
func (e *expiry) SetTimers(ctx context.Context, name string, req api.TimersRequest) (api.Workspace, error) {
	return e.change(ctx, name, func(ctx context.Context, w *workspace) error {
		settings, err := timersToReplace(w)
		if err != nil {
			return err
		}
		if settings, err = settings.Change(req, time.Now()); err != nil {
			return err
		}
		e.warnOfNoStore(ctx, req.Timers)
		return e.saveTimers(ctx, w, settings)
	})
}

// Hold pauses a workspace so that only [Manager.Start] or a restore wakes it.
func (e *expiry) Hold(ctx context.Context, name string) (api.Workspace, error) {
	return e.change(ctx, name, func(ctx context.Context, w *workspace) error {
		before, err := timersToReplace(w)
		if err != nil {
			return err
		}
		// The hold comes first: the supervisor finishes a pause even if this process dies.
		held := before
		held.Held = true
		if err := e.saveTimers(ctx, w, held); err != nil {
			return err
		}
		if err := e.power.pause(ctx, w); err != nil {
			return errors.Join(err, e.saveTimers(ctx, w, before))
		}
		return nil
	})
}

// resume is wake at the user's express wish, which lifts a hold. An expiry
// that is late happens first, so the outcome is as if it had been on time.
func (e *expiry) resume(ctx context.Context, w *workspace) error {
	kept, err := e.expire(ctx, w)
	if err != nil {
		return problem.New(problem.From(err).Code, "%s has expired, but the action on expiry failed: %w", w.name, err).Next("cancel the expiry with `sbx ttl %s --ttl off`", w.name)
	}
	if kept != "" {
		return problem.New(problem.NotFound, "%s has expired and was deleted", w.name).Next("bring it back with `sbx create %s --from %s`", w.name, kept)
	}
	if !e.exists(w.name) {
		return problem.New(problem.NotFound, "%s has expired and was discarded", w.name).Next("`sbx create` makes another")
	}
	if settings, _ := timers.Read(w.dir); settings.Held {
		if err := e.saveTimers(ctx, w, settings.Released()); err != nil {
			return err
		}
	}
	return e.power.wake(ctx, w)
}

// refuseHeld keeps a reconnecting editor from undoing an expiry or a hold.
func (w *workspace) refuseHeld() error {
	settings, _ := timers.Read(w.dir)
	if !settings.Holds(time.Now()) {
		return nil
	}
	why := "has expired"
	if settings.Held && settings.ExpiredAt.IsZero() {
		why = "is held"
	}
	return problem.New(problem.Conflict, "%s %s, so connecting does not wake it", w.name, why).Next("run `sbx resume %s`", w.name)
}

// timersToReplace takes a damaged record for an empty one, so that setting the timers mends it.
func timersToReplace(w *workspace) (timers.Settings, error) {
	settings, err := timers.Read(w.dir)
	if errors.Is(err, durable.ErrNewer) {
		return settings, err
	}
	return settings, nil
}

func (e *expiry) saveTimers(ctx context.Context, w *workspace, settings timers.Settings) error {
	if err := settings.Write(w.dir); err != nil {
		return err
	}
	e.expiryFailures.Delete(w.record.ID)
	e.workspaceAlarms.Put(w.name, settings.ExpiresAt)
	e.remindOfCheckpoints(w.name, settings)
	e.remindOfOffload(w.name, settings)
	e.supervisors.TimersChanged(ctx, w.dir)
	return nil
}

// startTimers is the last step of a creation, so a slow one uses up no part of a TTL or an idle period.
func (b *batch) startTimers() error {
	settings, err := timers.New(b.timers, time.Now())
	if err != nil {
		return err
	}
	b.creation.warnOfNoStore(b.ctx, b.timers)
	return b.each(func(ctx context.Context, w *workspace) error { return b.creation.expiry.saveTimers(ctx, w, settings) })
}

// inheritedTimers fills in what a fork has not asked for. A workspace with no record of its own passes on the defaults.
func (w *workspace) inheritedTimers(asked api.Timers) api.Timers {
	settings, _ := timers.Read(w.dir)
	if settings == (timers.Settings{}) {
		return asked
	}
	own := settings.Inherited()
	// A fork is how a person keeps a sandbox, and would otherwise go with no warning and nothing kept.
	if settings.OnExpire == api.ExpireDiscard && settings.Quiet {
		own.TTLMS, own.OnExpire, own.Warn = new(int64(0)), api.ExpirePause, new(true)
	}
	return api.Timers{
		IdleMS: cmp.Or(asked.IdleMS, own.IdleMS), TTLMS: cmp.Or(asked.TTLMS, own.TTLMS), OnExpire: cmp.Or(asked.OnExpire, own.OnExpire),
		CheckpointEveryMS: cmp.Or(asked.CheckpointEveryMS, own.CheckpointEveryMS), Warn: cmp.Or(asked.Warn, own.Warn),
		OffloadAfterMS: cmp.Or(asked.OffloadAfterMS, own.OffloadAfterMS),
	}
}

// withTimers completes a description from files alone.
func (s *stateDir) withTimers(w *workspace, info api.Workspace) api.Workspace {
	settings, err := timers.Read(w.dir)
	if err != nil {
		info.Problem = cmp.Or(info.Problem, "it has no timers until `sbx ttl` sets them, because "+err.Error())
	} else if failure, failed := s.expiryFailures.Load(w.record.ID); failed {
		info.Problem = cmp.Or(info.Problem, "its expiry failed, and is tried again each minute: "+failure.(string))
	} else if failure, failed := s.checkpointFailures.Load(w.record.ID); failed && settings.CheckpointEvery > 0 && w.state == api.Running {
		info.Problem = cmp.Or(info.Problem, "its last checkpoint failed, and is tried again: "+failure.(string))
	}
	info.CheckpointEveryMS = settings.CheckpointEvery.Milliseconds()
	now := time.Now()
	info.IdleMS, info.OnExpire = settings.Idle.Milliseconds(), cmp.Or(settings.OnExpire, api.ExpirePause)
	info.ExpiresAt, info.ExpiredAt = orNull(settings.ExpiresAt), orNull(settings.ExpiredAt)
	if w.state == api.Running {
		status := timers.ReadStatus(w.dir)
		info.Activity, info.IdlePauseAt = &status.Activity, orNull(settings.IdlePauseAt(status, now))
	} else {
		info.Held = settings.Holds(now)
	}
	return s.withStore(w, settings, info)
}

func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

// Start makes a workspace run: from its saved memory if it is paused, and from its disk if it is stopped.
func (e *expiry) Start(ctx context.Context, name string) (api.Workspace, error) {
	return e.change(ctx, name, e.resume)
}
