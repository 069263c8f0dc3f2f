package workspace

import (
	"context"
	"errors"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/snapshot"
	"sbx/workspace/internal/alarms"
	"sbx/workspace/internal/supervisorapi"
)

// remindOfCheckpoints is for whoever starts a workspace or changes its timers. The alarm works out when one is due.
func (s *stateDir) remindOfCheckpoints(name string, settings timers.Settings) {
	if settings.CheckpointEvery > 0 {
		s.checkpointAlarms.Put(name, time.Now())
	}
}

// checkpointAlarm sets itself again for as long as the workspace runs.
func (e *expiry) checkpointAlarm(ctx context.Context, name string) error {
	err := e.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		settings, _ := timers.Read(w.dir)
		if settings.CheckpointEvery == 0 || w.state != api.Running {
			return nil
		}
		defer e.locks.admitSessions(name)()
		next, err := e.checkpoint(ctx, w, settings.CheckpointEvery)
		switch {
		case errors.Is(err, supervisorapi.ErrGone):
			return nil
		case err != nil:
			e.checkpointFailures.Store(w.record.ID, err.Error())
			next = time.Now().Add(min(settings.CheckpointEvery, alarms.Retry))
		default:
			e.checkpointFailures.Delete(w.record.ID)
		}
		e.checkpointAlarms.Add(name, next)
		return err
	})
	if err == nil || !e.exists(name) {
		return nil
	}
	e.log.Error("a checkpoint failed", "name", name, "error", err)
	return err
}

// checkpoint takes one if it is due and the disk has changed, and says when to look again.
func (e *expiry) checkpoint(ctx context.Context, w *workspace, every time.Duration) (next time.Time, err error) {
	now := time.Now()
	series, err := e.snapshots.Checkpoints(w.record.ID)
	if err != nil {
		return next, err
	}
	var last snapshot.Checkpoint
	if len(series) > 0 {
		last = series[len(series)-1]
	}
	// One from the future is from before the clock was set back.
	if age := now.Sub(last.CreatedAt); age >= 0 && age < every {
		return last.CreatedAt.Add(every), nil
	}
	release, err := e.takeSlot(ctx)
	if err != nil {
		return next, err
	}
	defer release()
	// Also if none is taken: the series may be what has filled the host's disk.
	defer func() { err = errors.Join(err, e.thin(ctx, series)) }()
	version, err := e.supervisors.DiskVersion(ctx, w.dir)
	if err != nil || version != "" && version == last.DiskVersion {
		return now.Add(every), err
	}
	e.power.git.refreshBriefly(ctx, w, e.supervisors.RefreshHead)
	origin := w.origin()
	origin.CheckpointOf, origin.CheckpointNumber, origin.DiskVersion = w.record.ID, last.CheckpointNumber+1, version
	name := e.snapshotName(w.name + strings.TrimSuffix(snapshot.CheckpointInfix, "-"))
	taken, err := e.snapshots.Take(ctx, name, origin, func(dst layout.Machine) error { return e.power.captureDisk(ctx, w, dst) })
	if err != nil {
		return next, err
	}
	series = append(series, snapshot.Checkpoint{Name: name, CreatedAt: taken.CreatedAt})
	return taken.CreatedAt.Add(every), nil
}

// thin also gives up all but the recent ones while the host's disk is low, since they hold on to what the guest has deleted.
func (s *stateDir) thin(ctx context.Context, series []snapshot.Checkpoint) (err error) {
	var times []time.Time
	for _, c := range series {
		times = append(times, c.CreatedAt)
	}
	for _, at := range timers.Thin(times) {
		err = errors.Join(err, s.dropCheckpoints(series[at]))
	}
	s.makeRoom(ctx, 0)
	for ; len(series) > timers.RecentCheckpoints && s.diskIsLow(s.home, 0); series = series[1:] {
		err = errors.Join(err, s.dropCheckpoints(series[0]))
	}
	return err
}

func (s *stateDir) dropCheckpoints(all ...snapshot.Checkpoint) (err error) {
	for _, c := range all {
		if failure := s.snapshots.Discard(c.Name); !problem.Is(failure, problem.NotFound) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// dropCheckpointsOf is for a directory that is being deleted for good, which after a crash happens again.
// One whose record cannot be read leaves them, as does one that was lost: they may be all that is left of it.
func (s *stateDir) dropCheckpointsOf(dir layout.Workspace) error {
	r, err := readRecord(dir)
	if err != nil {
		return nil
	}
	series, err := s.snapshots.Checkpoints(r.ID)
	return errors.Join(err, s.dropCheckpoints(series...))
}
