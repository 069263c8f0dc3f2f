package workspace

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/workspace/internal/room"
)

// Fork makes copies of a workspace from one capture. The parent stays as it is.
func (c *creation) Fork(ctx context.Context, name string, req api.ForkRequest) ([]api.Workspace, error) {
	if req.Count < 0 || req.Count > maxForks {
		return nil, problem.New(problem.Invalid, "cannot make %d forks at once", req.Count).Next("choose --count from 1 to %d", maxForks)
	}
	if req.FirstNumber < 0 || req.FirstNumber > math.MaxInt32 {
		return nil, problem.New(problem.Invalid, "forks cannot be numbered from %d", req.FirstNumber).Next("choose first_number from 1 to %d", math.MaxInt32)
	}
	if req.Paused && wantsBranch(req) {
		return nil, problem.New(problem.Invalid, "--branch needs forks that run, so it cannot go with --paused").Next("switch branches with `sbx exec` when you use each fork")
	}
	if err := timers.Check(req.Timers); err != nil {
		return nil, err
	}
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return nil, err
	}
	defer release()
	captured := layout.Snapshot(scratch).Machine()

	// The batch is not tied to the parent's lock: the children go on if the
	// parent is removed after the capture.
	b, err := c.newBatch(ctx)
	if err != nil {
		return nil, err
	}
	defer b.end()
	var source *workspace
	began := time.Now()
	err = c.withLock(ctx, name, func(ctx context.Context, parent *workspace) error {
		source = parent
		child := record{Parent: name, ParentID: parent.record.ID, Env: parent.record.Env, Labels: parent.record.Labels, NeverWoken: req.Paused}
		child.Git = parent.record.Git
		child.Containment, child.Size = parent.record.Containment, parent.record.Size
		work, count := "a fork of "+name, max(req.Count, 1)
		if count > 1 {
			work = fmt.Sprintf("forking %s %d times", name, count)
		}
		if err := b.admit(work, count, resourcesOf(child, parent.machine, parent.state != api.Stopped, !req.Paused)); err != nil {
			return err
		}
		if err := b.addChildren(name, req, child); err != nil {
			return err
		}
		b.timers = parent.inheritedTimers(req.Timers)
		defer c.locks.admitSessions(name)()
		return c.power.capture(ctx, parent, captured)
	})
	if err != nil {
		return nil, err
	}
	// The parent's checkouts are read while the forks start, so that they seldom wait for it.
	inherited := sync.OnceValue(func() checkouts.State { return c.inheritedGitState(ctx, source, req) })
	go inherited()
	defer inherited()
	claim, err := c.admitForks(b.ctx, name, captured, len(b.members), req.Paused)
	if err != nil {
		return nil, err
	}
	defer claim.Release()
	progress.Step(ctx, "Making the forks of %s", name)
	err = b.each(func(ctx context.Context, w *workspace) error {
		ctx = claim.Cover(ctx)
		if err := c.machines.Clone(ctx, captured, w.dir.Machine()); err != nil {
			return err
		}
		var err error
		if w.forkBegan = began; req.Paused {
			w.machine, err = machine.Read(w.dir.Machine())
		} else {
			err = c.startNew(ctx, w)
		}
		if err != nil {
			return err
		}
		return c.branchOut(ctx, w, req, inherited())
	})
	if err != nil {
		return nil, err
	}
	return b.commit()
}

// admitForks claims the room of all the children before the first takes any.
func (c *creation) admitForks(ctx context.Context, parent string, captured layout.Machine, count int, paused bool) (*room.Claim, error) {
	each := c.room.ToClone(captured)
	if !paused {
		each = each.Plus(c.room.ToStart(captured))
	}
	if count == 1 {
		return c.room.Admit(ctx, "a fork of "+parent, each)
	}
	claim, err := c.room.Admit(ctx, fmt.Sprintf("forking %s %d times", parent, count), each.Times(count))
	if problem.Is(err, problem.NoRoom) {
		return nil, problem.From(err).Next("choose a smaller --count, at %s of memory and %s of disk each, or %s",
			units.FormatSize(each.Memory), units.FormatSize(each.Disk), problem.From(err).Hint)
	}
	return claim, err
}

func (b *batch) addChildren(parent string, req api.ForkRequest, r record) (err error) {
	first := max(req.FirstNumber, 1)
	for n := first; n < first+max(req.Count, 1) && err == nil; n++ {
		switch {
		case req.Name == "":
			err = b.addNumbered(parent, n, r)
		case req.Count == 0:
			err = b.add(req.Name, r)
		default:
			err = b.add(fmt.Sprintf("%s-%d", req.Name, n), r)
		}
	}
	return err
}

func wantsBranch(req api.ForkRequest) bool { return req.Branch || req.BranchPrefix != "" }

// inheritedGitState is what forks know of their checkouts. One that gets a new branch reads its own.
func (c *creation) inheritedGitState(ctx context.Context, parent *workspace, req api.ForkRequest) checkouts.State {
	refreshed := !wantsBranch(req) && c.git.refreshBriefly(ctx, parent, c.supervisors.RefreshGitState)
	known := parent.gitState()
	return checkouts.State{Checkouts: known.Checkouts, Stale: !refreshed && (parent.state == api.Running || !known.Final)}
}

// branchOut gives a launched fork its parent's git state, or a branch of its own if that was asked for.
func (c *creation) branchOut(ctx context.Context, w *workspace, req api.ForkRequest, inherited checkouts.State) error {
	wanted := wantsBranch(req)
	switch {
	case len(w.machine.Git.Repos) == 0 && wanted:
		return noRepository(w.record.Parent)
	case len(w.machine.Git.Repos) == 0:
		return nil
	case !wanted:
		return inherited.Write(w.dir)
	}
	// By default it is one that the fork may push.
	first, _, _ := strings.Cut(w.record.Git.Push, ",")
	pushable, open := strings.CutSuffix(first, "*")
	if !open || strings.ContainsAny(pushable, "*?") {
		pushable = ""
	}
	branch := cmp.Or(req.BranchPrefix, pushable) + w.name
	if err := gitsync.CheckBranch(branch); err != nil {
		return err
	}
	if err := c.supervisors.BranchGit(ctx, w.dir, branch); err != nil {
		return problem.New(problem.From(err).Code, "cannot put %s on the branch %s: %w", w.name, branch, err).
			Next("%s", cmp.Or(problem.From(err).Hint, "choose another name or --branch-prefix"))
	}
	return nil
}
