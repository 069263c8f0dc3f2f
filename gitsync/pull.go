package gitsync

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
)

// Pull copies the guest's branches to sbx/WORKSPACE/*, with its files in Git LFS, and
// does the same for each submodule that has work. Beside those refs it changes only
// refs/sbx/kept/WORKSPACE/*, which has the commits that are on none of them.
func (e *Exchange) Pull(ctx context.Context) ([]Move, error) {
	states, err := e.guest.Status(ctx, Repo{Dir: e.dir})
	if err != nil {
		return nil, e.failed("read", err)
	}
	// What a pull takes is found as rm finds it, so that the two agree.
	places, err := e.guest.findPlaces(ctx, Repo{Dir: e.dir}, func(dir string, err error) error { return leaveOut(ctx, dir, err) })
	if err != nil {
		return nil, e.failed("read", err)
	}
	top, err := e.readRepository(ctx, places[0].common, places)
	if err != nil {
		return nil, err
	}
	moves, err := e.pullRepository(ctx, top)
	if err != nil {
		return nil, err
	}
	more, err := e.pullSubmodules(ctx, top, places)
	if err != nil {
		return nil, err
	}
	for _, s := range states {
		if left := Unsaved(api.GitState{Dirty: s.Dirty, DirtyFiles: s.DirtyFiles, Stashes: s.Stashes}); left != "" {
			progress.Notice(ctx, "only commits are pulled, and %s also has %s, in %s", e.workspace, left, s.Dir)
		}
	}
	return append(moves, more...), nil
}

// A wish is a ref that the host is to have.
type wish struct {
	// from is what to ask the guest for, and commit where that stood a moment ago.
	from, commit string
	to           string
}

func (e *Exchange) wishes(ctx context.Context, prefix string) (all []wish, _ error) {
	const list = `git for-each-ref --format='%(objectname) %(refname)' refs/heads/
git symbolic-ref --quiet HEAD >/dev/null || echo "$(git rev-parse --verify HEAD) HEAD"`
	listed := &hostgit.Capped{Limit: maxAnswer}
	if err := e.script(ctx, nil, listed, list); err != nil {
		return nil, e.failed("read", err)
	}
	for line := range strings.Lines(listed.String()) {
		commit, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		branch, isBranch := strings.CutPrefix(name, heads)
		if !plumbing.IsHash(commit) || name != "HEAD" && (!isBranch || !hostgit.ValidRef(name)) {
			progress.Notice(ctx, "%.100q is not the name of a branch, and was left out", name)
		} else if all = append(all, wish{name, commit, prefix + branch}); len(all) > maxBranches {
			return nil, problem.New(problem.Conflict, "%s has more than %d branches", e.workspace, maxBranches).Next("delete some there")
		}
	}
	return all, nil
}

// readRepository joins the histories of all the worktrees of one repository.
func (e *Exchange) readRepository(ctx context.Context, common string, places []place) (all history, _ error) {
	for _, p := range places {
		if p.common != common {
			continue
		}
		h, err := e.guest.readHistory(ctx, p)
		if err != nil {
			return all, e.failed("read", err)
		}
		all.tips, all.ownTags = append(all.tips, h.tips...), append(all.ownTags, h.ownTags...)
		all.saved, all.onHost, all.lfsUnsent = h.saved, h.onHost, all.lfsUnsent || h.lfsUnsent
	}
	return all, nil
}

// savedHere leaves out of what is saved the commits that went to another repository of the host's.
func (e *Exchange) savedHere(ctx context.Context, h history) (history, error) {
	var asked, answers strings.Builder
	for _, hash := range h.onHost {
		if plumbing.IsHash(hash) {
			asked.WriteString(hash + "\n")
		}
	}
	err := e.git.Run(ctx, strings.NewReader(asked.String()), &answers, "cat-file", "--batch-check")
	var lacking []string
	for line := range strings.Lines(answers.String()) {
		if hash, missing := strings.CutSuffix(line, " missing\n"); missing {
			lacking = append(lacking, hash)
		}
	}
	return h.without(lacking), err
}

// without forgets that the host has some commits. One that a remote has as well is listed twice, and stays saved.
func (h history) without(onHost []string) history {
	left := map[string]int{}
	for _, hash := range onHost {
		left[hash]++
	}
	h.saved = slices.DeleteFunc(slices.Clone(h.saved), func(hash string) bool {
		left[hash]--
		return left[hash] >= 0
	})
	return h
}

// looseWork gives the unsaved tags, and the tips of the unsaved commits that none of the wishes leads to.
func (e *Exchange) looseWork(ctx context.Context, h history, wishes []wish) ([]string, error) {
	var wanted, tagged []string
	for _, t := range h.tips {
		wanted = append(wanted, t.hash)
	}
	unwanted := slices.Clone(h.saved)
	for _, w := range wishes {
		unwanted = append(unwanted, w.commit)
	}
	for _, t := range h.ownTags {
		if plumbing.IsHash(t.hash) && !slices.Contains(h.saved, t.hash) {
			tagged = append(tagged, t.hash)
		}
	}
	out := &hostgit.Capped{Limit: maxAnswer}
	revs := strings.NewReader(revisions(wanted, slices.Concat(unwanted, tagged)))
	if err := e.guest.run(ctx, revs, out, gitIn(e.dir, "rev-list", "--parents", "--ignore-missing", "--stdin", "--")...); err != nil {
		return nil, e.failed("read", err)
	}
	tips := tagged
	parents := map[string]bool{}
	for line := range strings.Lines(out.String()) {
		for i, commit := range strings.Fields(line) {
			if i > 0 {
				parents[commit] = true
			} else if plumbing.IsHash(commit) {
				tips = append(tips, commit)
			}
		}
	}
	if tips = slices.DeleteFunc(tips, func(commit string) bool { return parents[commit] }); len(tips) > maxBranches {
		return nil, problem.New(problem.Conflict, "%s has more than %d unsaved tags and tips that are on no branch", e.workspace, maxBranches).Next("push or delete some of them there")
	}
	return tips, nil
}

// pullRepository leaves the submodules out.
func (e *Exchange) pullRepository(ctx context.Context, h history) ([]Move, error) {
	prefix := "refs/remotes/sbx/" + e.workspace + "/"
	wishes, err := e.wishes(ctx, prefix)
	if err != nil {
		return nil, err
	}
	if h, err = e.savedHere(ctx, h); err != nil {
		return nil, err
	}
	loose, err := e.looseWork(ctx, h, wishes)
	if err != nil {
		return nil, err
	}
	for _, commit := range loose {
		wishes = append(wishes, wish{commit, commit, kept + e.workspace + "/" + commit})
	}
	before, err := e.refs(ctx, prefix)
	if err != nil || len(wishes) == 0 {
		return []Move{}, err
	}
	var refspecs []string
	for _, w := range wishes {
		refspecs = append(refspecs, "+"+w.from+":"+w.to)
	}
	if err := e.makeWay(ctx, before, refspecs); err != nil {
		return nil, err
	}
	fetchErr := e.fetch(ctx, refspecs)
	// A fetch that failed or was interrupted may have moved some refs.
	after, err := e.keepRewritten(context.WithoutCancel(ctx), prefix, before)
	if err := cmp.Or(fetchErr, err); err != nil {
		return nil, err
	}
	keptNow, err := e.refs(ctx, kept+e.workspace+"/")
	if err != nil {
		return nil, err
	}
	maps.Copy(after, keptNow)
	moves := []Move{}
	var tips []string
	for _, w := range wishes {
		if name := strings.TrimPrefix(w.to, "refs/remotes/"); after[w.to] != before[w.to] {
			moves = append(moves, Move{Ref: name, From: before[w.to], To: after[w.to]})
		} else if after[w.to] != w.commit {
			return nil, e.unjoined(name)
		}
		tips = append(tips, after[w.to])
	}
	if err := e.pullLargeFiles(ctx); err != nil {
		return nil, err
	}
	e.markSafe(ctx, tips...)
	return moves, nil
}

func (e *Exchange) fetch(ctx context.Context, refspecs []string) error {
	args := []string{"fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"}
	// A guest does not get to make the user's whole clone a shallow one.
	if e.store || e.hostIsShallow(ctx) {
		args = append(args, "--update-shallow")
	}
	checked := *e
	// The reflog keeps what a rewritten branch held until keepRewritten has run. The workspace may be removed next, so all is flushed.
	checked.git = e.git.Set("fetch.fsckObjects", "true").Set("core.logAllRefUpdates", "always").Set("core.fsync", "all").Set("gc.auto", "0").Set("maintenance.auto", "false")
	if err := checked.talk(ctx, "upload-pack", slices.Concat(args, []string{"fd::3"}, refspecs)...); err != nil {
		return e.failed("pull from", err)
	}
	return nil
}

// unjoined explains a ref that git left out of a fetch, with no more than a warning.
func (e *Exchange) unjoined(name string) error {
	return problem.New(problem.Conflict, "%s was not pulled: its history in %s is shallow, and starts at a commit that the host's repository lacks", name, e.workspace).
		Next("run `git fetch` in the host's repository, or `git fetch --unshallow` in the workspace's, then try again")
}
