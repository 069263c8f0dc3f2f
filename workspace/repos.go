package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"slices"

	"sbx/gitsync"
	"sbx/internal/caller"
	"sbx/internal/checkouts"
	"sbx/internal/fault"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

const maxRepos = 32

// repos are the repositories of a create, ready to go into a guest. There may be none.
//
//	r, err := m.fetchRepos(ctx, req, scratch)
//	r.describe(&contents, "")   // before contents is written and the guest launched
//	err = b.putRepos(w, r)      // after the launch
type repos struct {
	list     []*gitsync.Checkout
	contents checkouts.Contents
	// captured is what the machine held already, if it was restored from a capture.
	captured []gitsync.Repo
}

// checkRepos refuses what can be refused without asking a server.
func checkRepos(req api.CreateRequest) error {
	invalid := func(cause, next string) error { return problem.New(problem.Invalid, "%s", cause).Next("%s", next) }
	git := req.Git
	local := func(r api.Repository) bool { return gitsync.IsLocal(r.Repo) }
	switch {
	case req.From != "" && (git.More != nil || git.Depth != 0 || git.Dirty):
		return invalid("the snapshot "+req.From+" settles the repositories", "leave out --repo, --depth and --dirty, or --from")
	case req.From == "" && req.Repo == "" && req.Ref != "":
		return invalid("--ref needs a repository", "add --repo URL")
	case req.Repo == "" && (git.More != nil || git.Depth != 0 || git.Dirty):
		return invalid("--depth and --dirty need a repository", "add --repo URL")
	case len(git.More) >= maxRepos:
		return invalid(fmt.Sprintf("%d repositories are too many", len(git.More)+1), fmt.Sprintf("use at most %d", maxRepos))
	case git.Depth < 0:
		return invalid("the depth is negative", "give a number of commits, 1 or more")
	case git.Dirty && !gitsync.IsLocal(req.Repo) && !slices.ContainsFunc(git.More, local):
		return invalid("--dirty needs a local repository", "give --repo the path of a working tree")
	case git.Push != "":
		return gitsync.CheckPush(git.Push)
	}
	return nil
}

// fetchRepos brings the request's repositories to the host. They can be read until ctx ends or scratch goes.
func (m *Manager) fetchRepos(ctx context.Context, req api.CreateRequest, scratch string) (*repos, error) {
	r := &repos{}
	if req.Repo == "" {
		return r, nil
	}
	grant := checkouts.Grant{ID: rand.Text(), Access: gitsync.Access{Push: cmp.Or(req.Git.Push, "all")}}
	login := gitsync.Login{Env: caller.Env(ctx)}
	for _, repo := range append([]api.Repository{{Repo: req.Repo, Ref: req.Ref}}, req.Git.More...) {
		c, err := gitsync.Clone(ctx, gitsync.Request{
			Source: repo.Repo, Ref: repo.Ref, Depth: req.Git.Depth, Dirty: req.Git.Dirty, Trust: req.Trust,
			Env: login.Env, Cache: m.cache.Mirrors(), Scratch: scratch,
		})
		if err != nil {
			return nil, err
		}
		c.Grant(&grant.Access, &login)
		r.list = append(r.list, c)
	}
	m.logins.keep(grant.ID, login)
	seal, err := m.logins.seal(m.home, grant)
	r.contents = checkouts.Contents{Grant: grant, Seal: seal}
	return r, err
}

// first is the repository in which commands start, or nil.
func (r *repos) first() *gitsync.Checkout {
	if len(r.list) == 0 {
		return nil
	}
	return r.list[0]
}

// key is the same for two creates only if one's guest may stand in for the other's.
func (r *repos) key() (key string) {
	for _, c := range r.list {
		key += c.Key()
	}
	return key
}

// describe enters the repositories in the record of a machine, which is either
// new or restored from a capture of the same key. The first goes to firstDir, or
// if that is empty under /workspace, and becomes the working directory.
func (r *repos) describe(contents *machine.Record, firstDir string) {
	if len(r.list) == 0 {
		return
	}
	r.captured, r.contents.Repos = contents.Git.Repos, nil
	for i, c := range r.list {
		usual := path.Join("/workspace", c.Name)
		dir := usual
		if i == 0 {
			dir = cmp.Or(firstDir, usual)
		}
		for n := 2; slices.ContainsFunc(r.contents.Repos, func(other gitsync.Repo) bool { return other.Dir == dir }); n++ {
			dir = fmt.Sprintf("%s-%d", usual, n)
		}
		r.contents.Repos = append(r.contents.Repos, c.At(dir))
	}
	contents.Git = r.contents
	contents.Repo, contents.Ref, contents.Config.Workdir = r.list[0].Origin, r.list[0].Ref, r.contents.Repos[0].Dir
}

// putRepos copies the repositories into a launched guest. In one that was
// restored with them, it only brings what the key leaves out up to date.
func (b *batch) putRepos(w *observed, r *repos) error {
	var state checkouts.State
	whole := len(r.list) > 0
	for i, c := range r.list {
		repo := r.contents.Repos[i]
		seen, known := c.State(repo.Dir)
		state.Checkouts, whole = append(state.Checkouts, seen), whole && known
		if i < len(r.captured) {
			b.refresh(w, repo, r.captured[i])
			continue
		}
		if err := fault.At("checkout"); err != nil {
			return err
		}
		progress.Step(b.ctx, "Copying %s into %s", c.Name, w.name)
		if err := supervisor.Unpack(b.ctx, w.dir, repo.Dir, c.WriteTar); err != nil {
			return fmt.Errorf("copy the repository into %s: %w", w.name, err)
		}
	}
	if !whole {
		return nil // the supervisor looks
	}
	return state.Write(w.dir)
}

func (b *batch) refresh(w *observed, now, captured gitsync.Repo) {
	if now.RefsKey == captured.RefsKey {
		return
	}
	if err := supervisor.FetchGit(b.ctx, w.dir, now.Dir); err != nil && b.ctx.Err() == nil {
		progress.Notice(b.ctx, "origin's other branches in %s are as an earlier create saw them: %v", now.Dir, err)
	}
}
