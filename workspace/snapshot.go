package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"sbx/internal/base/attempt"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/snapshot"
	"sbx/workspace/internal/allowance"
)

// snapshotting takes, restores and imports snapshots.
type snapshotting struct {
	*stateDir
	git    *gitAccess
	power  *power
	expiry *expiry
}

// Snapshots is the store of this state directory's snapshots.
func (s *snapshotting) Snapshots() *snapshot.Store { return s.snapshots }

// Snapshot keeps a workspace as it is now under a name, or under one made from the time.
func (s *snapshotting) Snapshot(ctx context.Context, name string, req api.SnapshotRequest) (info api.Snapshot, err error) {
	if req.OverQuota {
		ctx = allowance.Exempt(ctx)
	}
	err = s.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		defer s.locks.admitSessions(name)()
		capture := s.power.capture
		if req.DiskOnly {
			capture = s.power.captureDisk
		}
		info, err = s.snapshot(ctx, w, cmp.Or(req.Name, s.snapshotName(name)), capture)
		return err
	})
	return info, err
}

func (s *snapshotting) snapshot(ctx context.Context, w *workspace, name string, capture func(context.Context, *workspace, layout.Machine) error) (api.Snapshot, error) {
	s.git.refreshBriefly(ctx, w, s.supervisors.RefreshHead)
	origin := w.origin()
	info, err := s.snapshots.Take(ctx, name, origin, func(dst layout.Machine) error { return capture(ctx, w, dst) })
	if err == nil {
		s.audit(w.name).Record(api.AuditEvent{Kind: api.AuditSnapshot, Target: name})
	}
	return info, err
}

func (w *workspace) origin() snapshot.Origin {
	origin := snapshot.Origin{Workspace: w.name, WorkspaceID: w.record.ID, Env: w.record.Env, Labels: w.record.Labels, Containment: w.record.Containment}
	if seen := w.gitState().Checkouts; len(seen) > 0 {
		origin.Branch, origin.Commit = seen[0].Branch, seen[0].Commit
	}
	return origin
}

// assumeHead lists a workspace on its snapshot's branch until its own git has been asked.
func (w *workspace) assumeHead(origin snapshot.Origin) {
	state := w.gitState()
	if len(state.Checkouts) == 0 || origin.Branch+origin.Commit == "" {
		return
	}
	state.Checkouts[0].Branch, state.Checkouts[0].Commit, state.Stale = origin.Branch, origin.Commit, true
	_ = state.Write(w.dir) // without it, the state is merely not known
}

func (s *stateDir) snapshotName(stem string) string {
	first := stem + time.Now().Format("-20060102-150405")
	name := first
	for n := 2; s.snapshots.Exists(name); n++ {
		name = first + "-" + strconv.Itoa(n)
	}
	return name
}

// Restore takes a workspace back to a snapshot and runs it. The state that
// this replaces is first kept as a snapshot of its own.
func (s *snapshotting) Restore(ctx context.Context, name string, req api.RestoreRequest) (result api.Restored, err error) {
	err = s.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		origin, contents, err := s.snapshots.Inspect(req.Snapshot)
		if err != nil {
			return err
		}
		if _, err := s.drivers.Choose(ctx, contents.Driver); err != nil {
			return err
		}
		release, err := s.claimRestore(ctx, w, req.Snapshot, contents)
		if err != nil {
			return err
		}
		defer release()
		if result.Kept, err = s.replaceMachine(ctx, w, req.Snapshot); err != nil {
			return err
		}
		s.audit(name).Record(api.AuditEvent{Kind: api.AuditRestored, Target: req.Snapshot})
		if w.machine, err = machine.Read(w.dir.Machine()); err == nil {
			w.assumeHead(origin)
			err = s.expiry.resume(ctx, w)
		}
		if err != nil {
			return fmt.Errorf("%s was restored, and its earlier state kept as the snapshot %s, but: %w", name, result.Kept.Name, err)
		}
		result.Workspace, err = s.describe(name)
		return err
	})
	return result, err
}

func markRestored(ctx context.Context, next layout.Machine) error {
	contents, err := machine.Read(next)
	if err != nil || attempt.ID(ctx) == "" {
		return err
	}
	contents.RestoredBy = attempt.ID(ctx)
	return contents.Write(next)
}

// replaceMachine pauses a workspace, so that the kept snapshot has all that it
// ever did, and then swaps its machine in one step.
func (s *snapshotting) replaceMachine(ctx context.Context, w *workspace, from string) (api.Snapshot, error) {
	if err := s.mendVolumeTags(w); err != nil {
		return api.Snapshot{}, err
	}
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return api.Snapshot{}, err
	}
	defer release()
	next := layout.Snapshot(scratch).Machine()
	if err := s.snapshots.Clone(ctx, from, next); err != nil {
		return api.Snapshot{}, err
	}
	if err := s.git.keepGrant(w, next); err != nil {
		return api.Snapshot{}, err
	}
	if err := markRestored(ctx, next); err != nil {
		return api.Snapshot{}, err
	}
	if err := s.power.pause(ctx, w); err != nil {
		return api.Snapshot{}, err
	}
	wasRunning := w.state == api.Running
	w.state = api.Paused
	kept, err := s.snapshot(ctx, w, s.snapshotName(w.name+"-before-restore"), s.power.capture)
	if err == nil {
		err = fault.At("restore-kept")
	}
	if err == nil {
		// These describe the machine that is going.
		err = errors.Join(os.RemoveAll(w.dir.Unclean()), durable.Remove(w.dir.GitState()))
	}
	if err == nil {
		err = durable.Exchange(string(next), string(w.dir.Machine()))
	}
	if err == nil {
		return kept, nil
	}
	// Not for a removal, which is waiting for this to end.
	if wasRunning && !problem.Is(context.Cause(ctx), problem.Conflict) {
		err = errors.Join(err, s.power.wake(context.WithoutCancel(ctx), w))
	}
	return api.Snapshot{}, err
}
