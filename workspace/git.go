package workspace

import (
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"strings"
	"sync"
	"time"

	"sbx/gitsync"
	"sbx/internal/caller"
	"sbx/internal/checkouts"
	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

// maxLogins bounds the daemon's memory of them. The one used longest ago goes first.
const maxLogins = 1024

// logins remember, by grant, what a create authenticated with, so that a
// workspace has that again after a pause. They go with the daemon.
type logins struct {
	mu    sync.Mutex
	known map[string]usedLogin
}

type usedLogin struct {
	gitsync.Login
	at time.Time
}

// keep lays login over what is known for the grant, and gives the result.
func (l *logins) keep(grant string, login gitsync.Login) gitsync.Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, found := l.known[grant]; found {
		login = gitsync.Login{Env: caller.Merge(old.Env, login.Env), Credentials: old.Credentials}
	} else if l.known == nil {
		l.known = map[string]usedLogin{}
	}
	l.known[grant] = usedLogin{login, time.Now()}
	if len(l.known) > maxLogins {
		oldest := grant
		for id, other := range l.known {
			if other.at.Before(l.known[oldest].at) {
				oldest = id
			}
		}
		delete(l.known, oldest)
	}
	return login
}

func (l *logins) seal(home layout.Home, grant checkouts.Grant) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return checkouts.Seal(home, grant)
}

// gitConfig is for a launch. A new workspace that has no grant takes its
// machine's, and from then on keeps its own, whatever it is restored to.
func (m *Manager) gitConfig(ctx context.Context, w *observed, fresh bool) (supervisor.GitConfig, error) {
	if fresh && w.record.Git.ID == "" && w.record.Parent == "" && len(w.machine.Git.Repos) > 0 {
		if err := m.takeGrant(ctx, w); err != nil {
			return supervisor.GitConfig{}, err
		}
	}
	return supervisor.GitConfig{Access: w.record.Git.Access, Login: m.login(ctx, w)}, nil
}

// login adds the caller's environment to what is known for the workspace, and gives the result.
func (m *Manager) login(ctx context.Context, w *observed) gitsync.Login {
	if w.record.Git.ID == "" {
		return gitsync.Login{}
	}
	return m.logins.keep(w.record.Git.ID, gitsync.Login{Env: caller.Env(ctx)})
}

func (m *Manager) takeGrant(ctx context.Context, w *observed) error {
	contents := &w.machine.Git
	seal, err := m.logins.seal(m.home, contents.Grant)
	if err != nil {
		return err
	}
	if !hmac.Equal(seal, contents.Seal) {
		progress.Notice(ctx, "%s comes from another host, so it gets no access to repositories with your credentials; `sbx git pull` and `sbx git push` work", w.name)
		return nil
	}
	if asked := w.record.Git.Push; asked != "" && asked != contents.Grant.Push {
		contents.Grant.Push = asked
		if contents.Seal, err = m.logins.seal(m.home, contents.Grant); err == nil {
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
func (m *Manager) keepGrant(w *observed, next layout.Machine) error {
	contents, err := machine.Read(next)
	if err != nil || len(contents.Git.Repos) == 0 {
		return err
	}
	contents.Git.Grant = w.record.Git
	if contents.Git.Seal, err = m.logins.seal(m.home, w.record.Git); err != nil {
		return err
	}
	return contents.Write(next)
}

func (w *observed) gitState() checkouts.State { return checkouts.Read(w.dir, w.machine.Git.Repos) }

func (w *observed) describeGit(info *api.Workspace) {
	if info.Git = w.gitState().Checkouts; w.record.Git.ID != "" {
		info.Push = w.record.Git.Push
	}
}

func (m *Manager) pruneMirrors() error { return gitsync.Prune(m.cache.Mirrors()) }

// GitStatus describes a workspace's checkouts: as they are if it runs, and otherwise as they were last seen.
func (m *Manager) GitStatus(ctx context.Context, name string) ([]api.GitState, error) {
	w, err := m.observe(name)
	if err != nil {
		return nil, err
	}
	if err := w.usable(); err != nil {
		return nil, err
	}
	if len(w.machine.Git.Repos) == 0 {
		return nil, noRepository(name)
	}
	if err := supervisor.LookAtGit(ctx, w.dir); err != nil && !errors.Is(err, supervisor.ErrGone) {
		return nil, err
	}
	return w.gitState().Checkouts, nil
}

func noRepository(name string) error {
	return problem.New(problem.Conflict, "%s has no repository", name).Next("make a workspace with `sbx create --repo`")
}

// branchOut gives a launched fork its parent's last known state, and a branch of its own if that was asked for.
func (b *batch) branchOut(ctx context.Context, w *observed, req api.ForkRequest) error {
	wanted := req.Branch || req.BranchPrefix != ""
	switch {
	case len(w.machine.Git.Repos) == 0 && wanted:
		return noRepository(w.record.Parent)
	case len(w.machine.Git.Repos) == 0:
		return nil
	case !wanted:
		known := checkouts.Read(b.m.home.Workspace(w.record.Parent), w.machine.Git.Repos)
		return checkouts.State{Checkouts: known.Checkouts}.Write(w.dir)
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
	if err := supervisor.BranchGit(ctx, w.dir, branch); err != nil {
		return problem.New(problem.From(err).Code, "cannot put %s on the branch %s: %w", w.name, branch, err).
			Next("%s", cmp.Or(problem.From(err).Hint, "choose another name or --branch-prefix"))
	}
	return nil
}
