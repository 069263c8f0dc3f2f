package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// Rename gives a workspace another name, and leaves it in the state that it was in.
//
// A supervisor and its runtime know the directory by its path, so a guest that runs is paused
// meanwhile. Moving the directory commits. What else had the old name then follows; see [renames].
func (e *expiry) Rename(ctx context.Context, name string, req api.RenameRequest) (info api.Workspace, err error) {
	to := req.Name
	if err := names.CheckWorkspace(to); err != nil {
		return info, err
	}
	if to == name {
		return e.describe(name)
	}
	inUse := problem.New(problem.Exists, "there is already a workspace named %s", to).Next("choose another name, or rename or remove that one first")
	err = e.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		// As at a create, a free name is busy only until a removal has finished.
		_, release, err := e.locks.lockUnless(ctx, to, func() bool { return e.exists(to) })
		if errors.Is(err, errGaveUp) {
			return inUse
		} else if err != nil {
			return err
		}
		defer release()
		if e.exists(to) {
			return inUse
		}
		if err := e.rename(ctx, w, to); err != nil {
			return err
		}
		info, err = e.describe(to)
		return err
	})
	return info, err
}

// rename is for the holder of both names' locks.
func (e *expiry) rename(ctx context.Context, w *workspace, to string) error {
	// What could not follow the last rename, or could not follow this one, is a reason not to begin.
	if _, err := e.grants.List(); err != nil {
		return err
	}
	if err := e.finishRename(w); err != nil {
		return fmt.Errorf("finish the last rename of %s: %w", w.name, err)
	}
	release, err := e.keepPlace(ctx, w)
	if err != nil {
		return err
	}
	defer release()
	from, wasRunning := w.name, w.state == api.Running
	if wasRunning {
		progress.Step(ctx, "Pausing %s", from)
	}
	err = e.power.pauseBy(ctx, w, func(ctx context.Context, dir layout.Workspace) error {
		return e.supervisors.Do(ctx, dir, supervisorapi.Request{Op: supervisorapi.OpPause, RenamedTo: to})
	})
	if err != nil {
		return err
	}
	err = e.move(ctx, w, to)
	if w.name == to {
		err = e.afterMove(ctx, w) // It repeats the sync, if that was what failed.
	}
	// Not for a removal, which is waiting for this to end.
	if wasRunning && (w.name == to || !problem.Is(context.Cause(ctx), problem.Conflict)) {
		progress.Step(ctx, "Resuming %s", w.name)
		err = cmp.Or(err, e.power.wake(context.WithoutCancel(ctx), w))
	}
	if err != nil && w.name == to {
		return fmt.Errorf("%s is now named %s, but: %w", from, to, err)
	}
	return err
}

// move commits the rename of a workspace that is not running. If it has, then w has the new name, whatever the error.
func (s *stateDir) move(ctx context.Context, w *workspace, to string) error {
	history := w.renames().adding(renaming{From: w.name, To: to, At: time.Now().UTC()})
	if err := history.write(w.dir); err != nil {
		return err
	}
	if err := cmp.Or(fault.At("renaming"), context.Cause(ctx)); err != nil {
		return err
	}
	s.moving.Lock()
	defer s.moving.Unlock()
	// A forwarder stores what it finds without the workspace's lock.
	f := s.forwarders.get(w.name)
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
	}
	err := s.volumes.Undisturbed(func() error { return durable.RenameNew(string(w.dir), string(s.home.Workspace(to))) })
	// It may be in place all the same, if only the sync failed.
	if !s.exists(to) {
		return err
	}
	if f != nil {
		f.name = to
		s.forwarders.put(to, s.forwarders.take(w.name))
	}
	s.renamed.Delete(w.name)
	s.renamed.Store(to, history)
	w.name, w.dir = to, s.home.Workspace(to)
	return err
}

func (e *expiry) afterMove(ctx context.Context, w *workspace) error {
	settings, _ := timers.Read(w.dir)
	e.workspaceAlarms.Put(w.name, settings.ExpiresAt)
	e.remindOfOffload(w.name, settings)
	if w.record.Lease != "" {
		progress.Notice(ctx, "%s is still a throwaway, and is removed when the command or the client that made it ends", w.name)
	}
	if err := e.finishRename(w); err != nil {
		return problem.New(problem.From(err).Code, "its keys, forks, snapshots and audit log may still be under the old name: %w", err).
			Next("mend that; sbx tries again within 10 minutes, or at the first command after `sbx daemon stop`")
	}
	return nil
}
