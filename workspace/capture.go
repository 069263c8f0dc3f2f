package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"sbx/internal/durable"
	"sbx/internal/fault"
	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/snapshot"
)

// capture makes dst a copy of a workspace's machine, in whatever state that is.
func (m *Manager) capture(ctx context.Context, w *observed, dst layout.Machine) error {
	progress.Step(ctx, "Capturing %s", w.name)
	err := supervisor.Snapshot(ctx, w.dir, dst)
	if errors.Is(err, supervisor.ErrGone) {
		if _, statErr := os.Lstat(string(dst)); statErr == nil || w.state == api.Running && supervisor.Crashed(w.dir) {
			return crashedDuring("captured", w.name)
		}
		if err = m.attachVolumes(ctx, w); err == nil {
			err = m.machines.Clone(ctx, w.dir.Machine(), dst)
		}
	}
	if err != nil {
		return fmt.Errorf("capture %s: %w", w.name, err)
	}
	return nil
}

// Snapshot keeps a workspace as it is now under a name, or under one made from the time.
func (m *Manager) Snapshot(ctx context.Context, name string, req api.SnapshotRequest) (info api.Snapshot, err error) {
	err = m.with(ctx, name, func(ctx context.Context, w *observed) error {
		info, err = m.snapshot(ctx, w, cmp.Or(req.Name, m.snapshotName(name)))
		return err
	})
	return info, err
}

func (m *Manager) snapshot(ctx context.Context, w *observed, name string) (api.Snapshot, error) {
	origin := w.origin()
	info, err := m.snapshots.Take(ctx, name, origin, func(dst layout.Machine) error {
		return m.capture(ctx, w, dst)
	})
	if err == nil {
		m.audit(w.name).Record(api.AuditEvent{Kind: api.AuditSnapshot, Target: name})
	}
	return info, err
}

func (w *observed) origin() snapshot.Origin {
	return snapshot.Origin{Workspace: w.name, Env: w.record.Env, Labels: w.record.Labels, Containment: w.record.Containment}
}

func (m *Manager) snapshotName(stem string) string {
	first := stem + time.Now().Format("-20060102-150405")
	name := first
	for n := 2; m.snapshots.Exists(name); n++ {
		name = first + "-" + strconv.Itoa(n)
	}
	return name
}

// Restore takes a workspace back to a snapshot and runs it. The state that
// this replaces is first kept as a snapshot of its own.
func (m *Manager) Restore(ctx context.Context, name string, req api.RestoreRequest) (result api.Restored, err error) {
	err = m.with(ctx, name, func(ctx context.Context, w *observed) error {
		_, contents, err := m.snapshots.Inspect(req.Snapshot)
		if err != nil {
			return err
		}
		if _, err := m.drivers.Choose(ctx, contents.Driver); err != nil {
			return err
		}
		if result.Kept, err = m.replaceMachine(ctx, w, req.Snapshot); err != nil {
			return err
		}
		m.audit(name).Record(api.AuditEvent{Kind: api.AuditRestored, Target: req.Snapshot})
		if w.machine, err = machine.Read(w.dir.Machine()); err == nil {
			err = m.resume(ctx, w)
		}
		if err != nil {
			return fmt.Errorf("%s was restored, and its earlier state kept as the snapshot %s, but: %w", name, result.Kept.Name, err)
		}
		result.Workspace, err = m.Get(name)
		return err
	})
	return result, err
}

// replaceMachine pauses a workspace, so that the kept snapshot has all that it
// ever did, and then swaps its machine in one step.
func (m *Manager) replaceMachine(ctx context.Context, w *observed, from string) (api.Snapshot, error) {
	scratch, release, err := m.machines.Stage()
	if err != nil {
		return api.Snapshot{}, err
	}
	defer release()
	next := layout.Snapshot(scratch).Machine()
	if err := m.snapshots.Clone(ctx, from, next); err != nil {
		return api.Snapshot{}, err
	}
	if err := m.keepGrant(w, next); err != nil {
		return api.Snapshot{}, err
	}
	if err := m.pause(ctx, w); err != nil {
		return api.Snapshot{}, err
	}
	wasRunning := w.state == api.Running
	w.state = api.Paused
	kept, err := m.snapshot(ctx, w, m.snapshotName(w.name+"-before-restore"))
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
		err = errors.Join(err, m.wake(context.WithoutCancel(ctx), w))
	}
	return api.Snapshot{}, err
}
