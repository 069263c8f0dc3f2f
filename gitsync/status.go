package gitsync

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// These bound what a guest's answers can add to a record.
const (
	maxNamed     = 100
	maxText      = 256
	maxWorktrees = 32
	maxCounted   = "10000"
)

func blank(dir, origin string) api.GitState { return Repo{Dir: dir, Origin: origin}.Unseen() }

// StillAt reports whether a checkout's HEAD is where it was seen. That takes one process, and a Status many.
func (g Guest) StillAt(ctx context.Context, seen api.GitState) bool {
	ref := "HEAD"
	if seen.Branch != "" {
		ref = "refs/heads/" + seen.Branch
	}
	out, err := g.git(ctx, seen.Dir, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
	return err == nil && out == seen.Commit+"\n"+ref+"\n"
}

// Status looks at a checkout. After its own state come those of its linked
// worktrees, and of its submodules that hold commits of their own.
func (g Guest) Status(ctx context.Context, r Repo) ([]api.GitState, error) {
	top, worktrees := r.Unseen(), ""
	var links []string
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	group.Go(func() error { return g.changes(groupCtx, &top) })
	group.Go(func() error { return g.unpushed(groupCtx, &top) })
	group.Go(func() error {
		out, err := g.git(groupCtx, r.Dir, "stash", "list", "--format=%h")
		if top.Stashes = strings.Count(out, "\n"); err != nil {
			return err
		}
		return g.autostashes(groupCtx, &top)
	})
	group.Go(func() (err error) {
		worktrees, err = g.git(groupCtx, r.Dir, "worktree", "list", "--porcelain")
		return err
	})
	group.Go(func() (err error) {
		links, err = g.gitlinks(groupCtx, r.Dir)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	states := []api.GitState{top}
	for _, block := range strings.Split(worktrees, "\n\n")[1:] {
		first, rest, _ := strings.Cut(block, "\n")
		dir, found := strings.CutPrefix(first, "worktree ")
		if !found || strings.Contains(rest, "\nprunable") {
			continue
		}
		if len(states) > maxWorktrees || len(dir) > maxPath {
			return nil, problem.New(problem.Conflict, "it has more than %d worktrees", maxWorktrees)
		}
		linked := blank(dir, "")
		if err := g.changes(ctx, &linked); err != nil {
			return nil, err
		}
		if err := g.autostashes(ctx, &linked); err != nil {
			return nil, err
		}
		more, err := g.gitlinks(ctx, dir)
		if err != nil {
			return nil, err
		}
		states, links = append(states, linked), append(links, more...)
	}
	// One that was there at the start may have left the index and kept its directory.
	subs, err := g.submoduleWork(ctx, append(links, r.Submodules...))
	if err != nil {
		return nil, err
	}
	states = append(states, subs...)
	for i := range states {
		states[i].CheckedAt = time.Now().UTC()
	}
	return states, nil
}

func (g Guest) changes(ctx context.Context, s *api.GitState) error {
	out, err := g.git(ctx, s.Dir, "status", "--porcelain=v2", "--branch", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=none")
	parseStatus(out, s)
	return err
}

// autostashes counts the changes that an unfinished rebase or merge has put away, which no list of stashes shows.
func (g Guest) autostashes(ctx context.Context, s *api.GitState) error {
	const script = `cd "$1" && dir=$(git rev-parse --absolute-git-dir) || exit
for kind in merge apply; do [ ! -s "$dir/rebase-$kind/autostash" ] || echo "$kind"; done
git rev-parse --quiet --verify MERGE_AUTOSTASH || :`
	out := &hostgit.Capped{Limit: maxText}
	err := g.run(ctx, nil, out, "sh", "-c", script, "sh", s.Dir)
	s.Stashes += strings.Count(out.String(), "\n")
	return err
}

func parseStatus(out string, s *api.GitState) {
	// How many words stand before the path, by the kind of entry.
	before := map[string]int{"?": 1, "1": 8, "u": 10}
	for entry := range strings.SplitSeq(out, "\x00") {
		kind, rest, _ := strings.Cut(entry, " ")
		key, value, _ := strings.Cut(rest, " ")
		switch n := before[kind]; {
		case n > 0:
			if s.Dirty++; len(s.DirtyFiles) < maxNamed {
				words := strings.SplitN(entry, " ", n+1)
				s.DirtyFiles = append(s.DirtyFiles, short(words[len(words)-1]))
			}
		case kind != "#" || value == "(initial)" || value == "(detached)":
		case key == "branch.oid":
			s.Commit = short(value)
		case key == "branch.head":
			s.Branch = short(value)
		case key == "branch.upstream":
			s.Upstream = short(value)
		case key == "branch.ab":
			_, _ = fmt.Sscanf(value, "+%d -%d", &s.Ahead, &s.Behind) // or they stay 0
		}
	}
}

func short(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }

// unpushed sets nothing but s.Unpushed. A commit that is on several branches counts for one of them.
func (g Guest) unpushed(ctx context.Context, s *api.GitState, more ...string) error {
	// The last --all adds the detached HEADs, of linked worktrees too.
	out, err := g.git(ctx, s.Dir, slices.Concat(
		[]string{"--git-dir=.git", "log", "--no-show-signature", "--source", "--format=%S", "-n", maxCounted, "--branches"}, more,
		[]string{"--exclude=refs/*", "--all", "--not", "--remotes", "--glob=" + onHost + "*", "--"})...)
	for source := range strings.FieldsSeq(out) {
		if source = short(source); len(s.Unpushed) < maxNamed || s.Unpushed[source] > 0 {
			s.Unpushed[source]++
		}
	}
	return err
}

// Unsaved names, for people, the work in a checkout that exists nowhere else. It is "" if there is none.
func Unsaved(s api.GitState) string {
	const shown = 5
	list := func(names []string, all int) string {
		if all > shown {
			return fmt.Sprintf("%s and %d more", strings.Join(names[:min(len(names), shown)], ", "), all-shown)
		}
		return strings.Join(names, ", ")
	}
	var kinds, branches []string
	if s.Dirty > 0 {
		kinds = append(kinds, "uncommitted changes to "+list(s.DirtyFiles, s.Dirty))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Unpushed)) {
		branches = append(branches, fmt.Sprintf("%s (%d)", name, s.Unpushed[name]))
	}
	if branches != nil {
		kinds = append(kinds, "unpushed commits on "+list(branches, len(branches)))
	}
	if s.Stashes == 1 {
		kinds = append(kinds, "1 stash")
	} else if s.Stashes > 1 {
		kinds = append(kinds, fmt.Sprintf("%d stashes", s.Stashes))
	}
	return strings.Join(kinds, "; ")
}
