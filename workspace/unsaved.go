package workspace

import (
	"context"
	"errors"
	"strings"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// inspectLimit allows for a boot.
const inspectLimit = 45 * time.Second

// refuseUnsaved fails unless a workspace's checkouts are known to hold no work that exists nowhere else.
func (r *removal) refuseUnsaved(ctx context.Context, w *workspace) error {
	if w.usable() != nil || len(w.machine.Git.Repos) == 0 {
		return nil
	}
	limited, cancel := timeouts.Within(ctx, inspectLimit)
	defer cancel()
	err := r.supervisors.RefreshGitState(limited, w.dir)
	switch {
	case !errors.Is(err, supervisorapi.ErrGone):
	case w.gitState().Final && !machine.Crashed(w.dir) && unsavedWork(w, nil) != nil:
		// The last look is enough to refuse, but never to delete: the guest ran
		// on after it, and programs save their files when they are told to end.
		err = nil
	default:
		err = r.withLock(limited, w.name, func(limited context.Context, w *workspace) error { return r.wakeToInspect(ctx, limited, w) })
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return unsavedWork(w, err)
}

// wakeToInspect looks into a workspace that is not running. If that is to stay, it goes back to sleep.
func (r *removal) wakeToInspect(ctx, limited context.Context, w *workspace) error {
	if w.state == api.Running {
		return unsavedWork(w, r.supervisors.RefreshGitState(limited, w.dir))
	}
	progress.Step(ctx, "Waking %s to look for unsaved work", w.name)
	err := r.power.startSupervisor(limited, w, false)
	if err == nil {
		err = r.supervisors.RefreshGitState(limited, w.dir)
	}
	refusal := unsavedWork(w, err)
	if refusal == nil {
		return nil
	}
	sleep := r.supervisors.Pause
	if w.state == api.Stopped {
		sleep = r.supervisors.Stop
	}
	if err := sleep(ctx, w.dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
		progress.Notice(ctx, "%s was woken, and is still running: %v", w.name, err)
	}
	return refusal
}

// unsavedWork goes by the last look, which failed if err is set.
func unsavedWork(w *workspace, err error) error {
	var work, unknown []string
	if err != nil {
		unknown = append(unknown, err.Error())
	}
	for _, s := range w.gitState().Checkouts {
		if s.Problem != "" {
			unknown = append(unknown, s.Problem)
		} else if unsaved := gitsync.Unsaved(s); unsaved != "" && err == nil {
			work = append(work, "\n  "+s.Dir+": "+unsaved)
		}
	}
	switch {
	case work != nil:
		return problem.New(problem.Conflict, "%s has work that exists nowhere else:%s", w.name, strings.Join(work, "")).
			Next("commit it and push, or take it with `sbx git pull %s`; `sbx rm --force %[1]s` deletes it", w.name)
	case unknown != nil:
		return problem.New(problem.Conflict, "cannot tell whether %s has uncommitted or unpushed work: %s", w.name, unknown[0]).
			Next("if there is none to keep, run `sbx rm --force %s`", w.name)
	}
	return nil
}
