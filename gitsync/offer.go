package gitsync

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

const (
	heads    = "refs/heads/"
	tags     = "refs/tags/"
	tracking = "refs/remotes/origin/"
	// onHost holds, in a guest, commits that are safe because the host has them.
	onHost = "refs/sbx/host/"
)

// An offer is what a source has.
type offer struct {
	where  string
	refs   map[string]plumbing.Hash
	head   plumbing.Hash
	branch string // the one that HEAD names, if that is known
	// ownOrigin says that the source is a clone, with branches of its own beside origin's.
	ownOrigin bool
}

// A target is what to check out.
type target struct {
	name     string
	full     string // the source's name for it, if it has one
	isBranch bool
	hash     plumbing.Hash // zero for an unborn branch
	prefix   string        // of a commit's hash, in place of all the above
}

func newOffer(r *remote.Remote, l remote.Listing) offer {
	o := offer{where: r.Address.Public, refs: l.Refs, head: l.Head, branch: l.Branch}
	if r.Local != nil && r.Local.Origin != "" {
		// A bare one without remote-tracking refs is a mirror, whose branches are origin's.
		o.ownOrigin = !r.Local.Bare || len(o.under(tracking)) > 0
	}
	return o
}

// under lists the names of the refs in a namespace, the usual default branches first.
func (o offer) under(prefix string) (names []string) {
	for _, full := range slices.Sorted(maps.Keys(o.refs)) {
		if name, found := strings.CutPrefix(full, prefix); found {
			names = append(names, name)
		}
	}
	rank := func(name string) int { return -slices.Index([]string{"master", "main", o.branch}, name) }
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}

func (o offer) choose(ctx context.Context, ref, page string) (target, error) {
	if ref == "" && page != "" {
		// Nothing marks where the ref ends and the path in it begins.
		for candidate := page; ; candidate = candidate[:strings.LastIndex(candidate, "/")] {
			if t, found := o.find(candidate); found {
				return t, nil
			}
			if !strings.Contains(candidate, "/") {
				return target{}, o.unknown(page)
			}
		}
	}
	if t, found := o.find(cmp.Or(ref, "HEAD")); found {
		return t, nil
	}
	if ref != "" && ref != "HEAD" {
		return target{}, o.unknown(ref)
	}
	if branches := o.under(heads); len(branches) > 0 {
		progress.Notice(ctx, "%s has no default branch, so %s is checked out", o.where, branches[0])
		return target{name: branches[0], full: heads + branches[0], isBranch: true, hash: o.refs[heads+branches[0]]}, nil
	}
	if len(o.under(tags)) > 0 {
		return target{}, o.unknown("HEAD")
	}
	return target{name: cmp.Or(o.branch, "main"), isBranch: true}, nil
}

// find prefers a branch to a tag, as git clone does, and both to a commit.
func (o offer) find(ref string) (target, bool) {
	if ref == "HEAD" {
		if hash, found := o.refs[heads+o.branch]; found {
			return target{name: o.branch, full: heads + o.branch, isBranch: true, hash: hash}, true
		}
		return target{hash: o.head}, !o.head.IsZero()
	}
	candidates := []string{heads + ref, tags + ref, ref, "refs/" + ref}
	if bare := strings.TrimPrefix(ref, "origin/"); o.ownOrigin {
		candidates = append(candidates, tracking+bare)
	} else {
		candidates = append(candidates, heads+bare)
	}
	for _, full := range candidates {
		hash, found := o.refs[full]
		if !found {
			continue
		}
		for _, prefix := range []string{heads, tracking} {
			if name, isBranch := strings.CutPrefix(full, prefix); isBranch && name != "HEAD" {
				return target{name: name, full: full, isBranch: true, hash: hash}, true
			}
		}
		return target{name: strings.TrimPrefix(full, tags), full: full, hash: hash}, true
	}
	prefix := strings.ToLower(ref)
	isHash := len(prefix) >= 4 && len(prefix) <= 40 && strings.Trim(prefix, "0123456789abcdef") == ""
	return target{prefix: prefix}, isHash && len(o.refs) > 0
}

// want says what the mirror needs for a target.
func (o offer) want(t target, depth int) remote.Want {
	switch {
	case t.full != "":
		return remote.Want{Refs: []string{t.full}, Depth: depth}
	case t.prefix == "":
		return remote.Want{Commit: t.hash, Depth: depth}
	case plumbing.IsHash(t.prefix):
		return remote.Want{Commit: plumbing.NewHash(t.prefix), Depth: depth}
	}
	// Only the whole history tells what a short hash stands for.
	var want remote.Want
	for name, hash := range o.refs {
		if strings.HasPrefix(hash.String(), t.prefix) {
			want.Refs = append(want.Refs, name)
		}
	}
	return want
}

// commitOf finds the target among the fetched objects.
func (o offer) commitOf(objects *hostgit.Objects, t target) (plumbing.Hash, error) {
	name := cmp.Or(t.prefix, t.hash.String())
	commit, err := objects.Stat(name + "^{commit}")
	if err == nil {
		return commit.Hash, nil
	}
	switch found, err := objects.Stat(name); {
	case errors.Is(err, hostgit.ErrAmbiguous):
		return commit.Hash, problem.New(problem.Invalid, "several objects of %s start with %s", o.where, name).Next("give more of the hash")
	case t.prefix != "":
		return commit.Hash, o.unknown(t.prefix)
	case err == nil:
		return commit.Hash, problem.New(problem.Invalid, "%q is a %s, not a commit", t.name, found.Type).Next("choose another ref")
	default:
		return commit.Hash, damaged(o.where, err)
	}
}

func (o offer) unknown(ref string) error {
	err := problem.New(problem.NotFound, "%s has no branch, tag or commit %.100q", o.where, ref)
	var have []string
	for _, kind := range [][2]string{{"branches", heads}, {"tags", tags}} {
		const shown = 4
		if names := o.under(kind[1]); len(names) > shown {
			have = append(have, kind[0]+" "+strings.Join(names[:shown], ", ")+" and "+strconv.Itoa(len(names)-shown)+" more")
		} else if len(names) > 0 {
			have = append(have, kind[0]+" "+strings.Join(names, ", "))
		}
	}
	if have == nil {
		return err.Next("the repository is empty, so leave the ref out")
	}
	return err.Next("choose one that it has: %s", strings.Join(have, "; "))
}

func damaged(where string, err error) error {
	return problem.New(problem.Unavailable, "cannot read the copy of %s: %v", where, err).
		Next("try again, after `sbx prune` if it goes on; `git fsck` checks the source")
}
