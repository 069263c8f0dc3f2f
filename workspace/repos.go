package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/caller"
	"sbx/internal/state/checkouts"
	"sbx/pkg/api"
)

const maxRepos = 32

// repos are the repositories of a create, ready to go into a guest. There may be none.
type repos struct {
	list  []*gitsync.Checkout
	grant checkouts.Grant
	seal  []byte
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
func (g *gitAccess) fetchRepos(ctx context.Context, req api.CreateRequest, scratch string) (repos, error) {
	var r repos
	if req.Repo == "" {
		return r, nil
	}
	grant := checkouts.Grant{ID: rand.Text(), Access: gitsync.Access{Push: cmp.Or(req.Git.Push, "all")}}
	login := gitsync.Login{Env: caller.Env(ctx)}
	for _, repo := range append([]api.Repository{{Repo: req.Repo, Ref: req.Ref}}, req.Git.More...) {
		c, err := gitsync.Clone(ctx, gitsync.Request{
			Source: repo.Repo, Ref: repo.Ref, Depth: req.Git.Depth, Dirty: req.Git.Dirty, Trust: req.Trust,
			Env: login.Env, Cache: g.cache.Mirrors(), Scratch: scratch,
		})
		if err != nil {
			return r, err
		}
		c.Grant(&grant.Access, &login)
		r.list = append(r.list, c)
	}
	// What a token has uploaded goes with the create, and anything may be at its path later.
	grant.Sources = slices.DeleteFunc(grant.Sources, func(s checkouts.Source) bool { return strings.HasPrefix(s.Address, g.tokenUploads()+"/") })
	g.logins.begin(grant.ID, login)
	seal, err := g.logins.seal(g.home, grant)
	return repos{r.list, grant, seal}, err
}

// tokenUploads is that directory as git names it.
func (g *gitAccess) tokenUploads() string {
	real, _ := filepath.EvalSymlinks(g.home.TokenUploads()) // there is none until the first upload
	return cmp.Or(real, g.home.TokenUploads())
}

// first is the repository in which commands start, or nil.
func (r repos) first() *gitsync.Checkout {
	if len(r.list) == 0 {
		return nil
	}
	return r.list[0]
}

// key is the same for two creates only if one's guest may stand in for the other's.
func (r repos) key() (key string) {
	for _, c := range r.list {
		key += c.Key()
	}
	return key
}

// placed gives the repositories their directories in the guest. The first goes to
// firstDir, or like the rest under /workspace if that is empty.
func (r repos) placed(firstDir string) checkouts.Contents {
	contents := checkouts.Contents{Grant: r.grant, Seal: r.seal}
	for i, c := range r.list {
		usual := path.Join("/workspace", c.Name)
		dir := usual
		if i == 0 {
			dir = cmp.Or(firstDir, usual)
		}
		for n := 2; slices.ContainsFunc(contents.Repos, func(other gitsync.Repo) bool { return other.Dir == dir }); n++ {
			dir = fmt.Sprintf("%s-%d", usual, n)
		}
		contents.Repos = append(contents.Repos, c.At(dir))
	}
	return contents
}

// copyRepos copies checkouts to where the record of a running guest places them. Of
// those that a restored set-up had captured, it only fetches what the key leaves out.
func (c *creation) copyRepos(ctx context.Context, w *workspace, list []*gitsync.Checkout, captured []gitsync.Repo) error {
	var state checkouts.State
	whole := true
	for i, checkout := range list {
		repo := w.machine.Git.Repos[i]
		seen, known := checkout.State(repo.Dir)
		state.Checkouts, whole = append(state.Checkouts, seen), whole && known
		if i < len(captured) {
			if repo.RefsKey != captured[i].RefsKey {
				c.fetchInGuest(ctx, w, repo.Dir)
			}
			continue
		}
		if err := fault.At("checkout"); err != nil {
			return err
		}
		progress.Step(ctx, "Copying %s into %s", checkout.Name, w.name)
		if err := c.supervisors.Unpack(ctx, w.dir, repo.Dir, checkout.WriteTar); err != nil {
			return fmt.Errorf("copy the repository into %s: %w", w.name, err)
		}
		if checkout.HasLargeFiles() {
			c.checkLFS(ctx, w, checkout.Name)
		}
	}
	if !whole {
		return nil // the supervisor asks the guest
	}
	return state.Write(w.dir)
}

func (c *creation) fetchInGuest(ctx context.Context, w *workspace, dir string) {
	if err := c.supervisors.FetchGit(ctx, w.dir, dir); err != nil && ctx.Err() == nil {
		progress.Notice(ctx, "git fetch failed in %s, so origin's other branches may be out of date there: %v", dir, err)
	}
}
