package workspace

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// searchLimit is only for a git that hangs. A supervisor gives up much sooner on a guest that does.
	searchLimit = 15 * time.Minute
	// maxWorkShown is how many repositories a refusal names.
	maxWorkShown = 20
)

// refuseUnsaved fails unless a workspace's checkouts are known to hold no work that exists nowhere else.
func (r *removal) refuseUnsaved(ctx context.Context, w *workspace) error {
	if w.usable() != nil || len(w.machine.Git.Repos) == 0 {
		return nil
	}
	progress.Step(ctx, "Looking for unsaved work in %s", w.name)
	limited, cancel := timeouts.Within(ctx, searchLimit)
	defer cancel()
	work, err := r.searchRunning(limited, w)
	if errors.Is(err, supervisorapi.ErrGone) {
		work, err = r.searchAsleep(limited, w)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(work) > 0:
		return refusal(w, work)
	case err == nil:
		return nil
	}
	// It is for the removal to say what became of one that went meanwhile.
	now, replaced := r.observeAgain(w)
	if now == nil {
		return replaced
	}
	if limited.Err() != nil {
		err = problem.New(problem.Timeout, "its git did not finish within %s", timeouts.Scale(searchLimit))
	}
	next := problem.From(err).Hint
	if now.state == api.Running && problem.Is(err, problem.Timeout) {
		next = "run `sbx stop " + w.name + "` and try again, so that sbx looks at its disk alone"
	}
	if next != "" {
		next += "; or, "
	}
	return problem.New(problem.Conflict, "cannot tell whether %s has uncommitted or unpushed work: %v", w.name, err).
		Next("%sif there is none to keep, run `sbx rm --force %s`", next, w.name)
}

func refusal(w *workspace, work []string) error {
	if len(work) > maxWorkShown {
		work = append(work[:maxWorkShown], "and more")
	}
	named, ask := strings.Join(work, "\n  "), ""
	if w.state != api.Running && (w.refuseHeld() != nil || w.knownWork() != nil) && strings.Contains(named, "pushed") {
		ask = "if it is pushed already, `sbx start " + w.name + "` lets the next try ask origin; "
	}
	return problem.New(problem.Conflict, "%s has work that exists nowhere else:\n  %s", w.name, named).
		Next("commit it to a branch, and push that or take it with `sbx git pull %s`; %s`sbx rm --force %[1]s` deletes it for good", w.name, ask)
}

// searchRunning fails with [supervisorapi.ErrGone] if the workspace does not run.
func (r *removal) searchRunning(ctx context.Context, w *workspace) ([]string, error) {
	work, searched, err := r.supervisors.FindWork(ctx, w.dir)
	if err != nil || searched {
		return work, err
	}
	// The supervisor of an older sbx has only the quick look.
	if err := r.supervisors.RefreshGitState(ctx, w.dir); err != nil {
		return nil, err
	}
	return lastSeenWork(w)
}

// lastSeenWork fails if the last look at some checkout did.
func lastSeenWork(w *workspace) (work []string, err error) {
	for _, s := range w.gitState().Checkouts {
		if s.Problem != "" {
			err = cmp.Or(err, errors.New(s.Problem))
		} else if unsaved := gitsync.Unsaved(s); unsaved != "" {
			work = append(work, s.Dir+": "+unsaved)
		}
	}
	return work, err
}

// knownWork is what was seen just before a pause or a stop. That is enough to refuse, but never
// to delete: the guest ran on after it, and programs save their files when they are told to end.
func (w *workspace) knownWork() []string {
	if !w.gitState().Final || machine.Crashed(w.dir) {
		return nil
	}
	work, _ := lastSeenWork(w)
	return work
}

func (r *removal) searchAsleep(ctx context.Context, before *workspace) (work []string, _ error) {
	if work := before.knownWork(); work != nil {
		return work, nil
	}
	err := r.withLock(ctx, before.name, func(ctx context.Context, w *workspace) (err error) {
		if w.record.ID != before.record.ID {
			return names.NoWorkspace(w.name)
		}
		if work, err = r.searchRunning(ctx, w); errors.Is(err, supervisorapi.ErrGone) {
			work, err = r.searchCopy(ctx, w)
		}
		return err
	})
	return work, err
}

// searchCopy boots a copy of the disk, so the workspace stays exactly as it is, and may be held for
// good reason. The copy has none of its processes and start commands, and no network or secret.
func (r *removal) searchCopy(ctx context.Context, w *workspace) ([]string, error) {
	choice, err := r.drivers.Choose(ctx, w.machine.Driver)
	if err != nil {
		return nil, err
	}
	r.makeRoom(ctx, 0)
	scratch, release, err := r.machines.Stage()
	if err != nil {
		return nil, err
	}
	defer release()
	dir := layout.Workspace(scratch)
	if err := r.power.attachVolumes(ctx, w); err != nil {
		return nil, err
	}
	if err := r.machines.Clone(ctx, w.dir.Machine(), dir.Machine()); err != nil {
		return nil, err
	}
	if err := keepFilesOnly(dir, w.machine); err != nil {
		return nil, err
	}
	cfg := r.power.supervisorConfig(w, choice.Runtime, true)
	cfg.Dir, cfg.Containment = dir, supervisorapi.Containment{Egress: api.Egress{Mode: api.EgressNone}}
	// Only origin knows that a tag was pushed. A hold keeps the guest from even that.
	if w.refuseHeld() == nil {
		cfg.Git = supervisorapi.GitConfig{Access: gitsync.Access{Sources: w.record.Git.Sources, Push: "none"}, Login: r.login(ctx, w)}
	}
	if err := r.supervisors.Launch(ctx, cfg); err != nil {
		return nil, err
	}
	work, searched, err := r.supervisors.FindWork(ctx, dir)
	if errors.Is(err, supervisorapi.ErrGone) || err == nil && !searched {
		err = errors.New("the copy of it that was to be searched crashed")
	}
	return work, err
}
