package workspace

import (
	"context"
	"crypto/hmac"
	"errors"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// gitAccess keeps what workspaces may do with their repositories.
type gitAccess struct{ *stateDir }

// gitConfig is for a launch. A new workspace that has no grant takes its
// machine's, and from then on keeps its own, whatever it is restored to.
func (g *gitAccess) gitConfig(ctx context.Context, w *workspace, fresh bool) (supervisorapi.GitConfig, error) {
	if fresh && w.record.Git.ID == "" && w.record.Parent == "" && len(w.machine.Git.Repos) > 0 {
		if err := g.takeGrant(ctx, w); err != nil {
			return supervisorapi.GitConfig{}, err
		}
	}
	return supervisorapi.GitConfig{Access: w.record.Git.Access, Login: g.login(ctx, w)}, nil
}

func (g *gitAccess) takeGrant(ctx context.Context, w *workspace) error {
	contents := &w.machine.Git
	seal, err := g.logins.seal(g.home, contents.Grant)
	if err != nil {
		return err
	}
	if !hmac.Equal(seal, contents.Seal) {
		progress.Notice(ctx, "%s comes from an imported snapshot or another state directory, so it gets no access to repositories with your credentials; `sbx git pull` and `sbx git push` work", w.name)
		return nil
	}
	if asked := w.record.Git.Push; asked != "" && asked != contents.Grant.Push {
		contents.Grant.Push = asked
		if contents.Seal, err = g.logins.seal(g.home, contents.Grant); err == nil {
			err = w.machine.Write(w.dir.Machine())
		}
		if err != nil {
			return err
		}
	}
	w.record.Git = contents.Grant
	return w.record.write(w.dir)
}

// keepGrant puts a workspace's own grant into the machine that it is restored
// to. Otherwise a later snapshot would pass on that machine's, which may be wider.
func (g *gitAccess) keepGrant(w *workspace, next layout.Machine) error {
	contents, err := machine.Read(next)
	if err != nil || len(contents.Git.Repos) == 0 {
		return err
	}
	contents.Git.Grant = w.record.Git
	if contents.Git.Seal, err = g.logins.seal(g.home, w.record.Git); err != nil {
		return err
	}
	return contents.Write(next)
}

func (w *workspace) gitState() checkouts.State { return checkouts.Read(w.dir, w.machine.Git.Repos) }

func (w *workspace) describeGit(info *api.Workspace) {
	if info.Git = w.gitState().Checkouts; w.record.Git.ID != "" {
		info.Push = w.record.Git.Push
	}
	if len(info.Git) > 0 {
		info.Branch = info.Git[0].Branch
	}
}

// refreshBriefly has refresh bring the last known state of a running workspace's checkouts up to
// date, and reports whether it did. A slow repository must not hold a capture up for long.
func (g *gitAccess) refreshBriefly(ctx context.Context, w *workspace, refresh func(context.Context, layout.Workspace) error) bool {
	if w.state != api.Running || len(w.machine.Git.Repos) == 0 {
		return false
	}
	ctx, cancel := timeouts.Within(ctx, time.Second)
	defer cancel()
	return refresh(ctx, w.dir) == nil
}

// GitStatus describes a workspace's checkouts: as they are if it runs, and otherwise as they were last seen.
func (g *gitAccess) GitStatus(ctx context.Context, name string) ([]api.GitState, error) {
	w, err := g.observe(name)
	if err != nil {
		return nil, err
	}
	if err := w.usable(); err != nil {
		return nil, err
	}
	if len(w.machine.Git.Repos) == 0 {
		return nil, noRepository(name)
	}
	if err := g.supervisors.RefreshGitState(ctx, w.dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
		return nil, err
	}
	return w.gitState().Checkouts, nil
}

func noRepository(name string) error {
	return problem.New(problem.Conflict, "%s has no repository", name).Next("make a workspace with `sbx create --repo`")
}
