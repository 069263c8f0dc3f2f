package gitsync

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/storage/filesystem"

	"sbx/gitsync/internal/remote"
	"sbx/internal/problem"
	"sbx/internal/progress"
)

const (
	heads    = "refs/heads/"
	tags     = "refs/tags/"
	tracking = "refs/remotes/origin/"

	maxRefName = 1024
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
	isBranch bool
	hash     plumbing.Hash // zero for an unborn branch
	prefix   string        // of a commit's hash, in place of all the above
}

func newOffer(r *remote.Remote, local *remote.Local) offer {
	o := offer{where: r.Address.Public, refs: map[string]plumbing.Hash{}, branch: local.Branch, ownOrigin: local.Origin != ""}
	for name, hash := range r.Refs.References {
		if validRef(name) && !hash.IsZero() {
			o.refs[name] = hash
		}
	}
	if local.Bare && len(o.under(tracking)) == 0 {
		o.ownOrigin = false // a mirror, whose branches are origin's
	}
	if r.Refs.Head != nil {
		o.head = *r.Refs.Head
	}
	for _, symref := range r.Refs.Capabilities.Get(capability.SymRef) {
		if branch, found := strings.CutPrefix(symref, "HEAD:"+heads); found {
			o.branch = branch
		}
	}
	if !validRef(heads + o.branch) {
		o.branch = ""
	}
	return o
}

func validRef(name string) bool {
	return strings.HasPrefix(name, "refs/") && len(name) <= maxRefName && name != heads+"HEAD" &&
		!strings.ContainsFunc(name, unicode.IsControl) && plumbing.ReferenceName(name).Validate() == nil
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
		return target{name: branches[0], isBranch: true, hash: o.refs[heads+branches[0]]}, nil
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
			return target{name: o.branch, isBranch: true, hash: hash}, true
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
				return target{name: name, isBranch: true, hash: hash}, true
			}
		}
		return target{name: strings.TrimPrefix(full, tags), hash: hash}, true
	}
	prefix := strings.ToLower(ref)
	isHash := len(prefix) >= 4 && len(prefix) <= 40 && strings.Trim(prefix, "0123456789abcdef") == ""
	return target{prefix: prefix}, isHash && len(o.refs) > 0
}

// wants lists what to ask the source for.
func (o offer) wants(r refs, head target, anyCommit bool) []plumbing.Hash {
	wants := append(slices.Collect(maps.Values(r.hashes)), head.hash)
	if head.prefix != "" {
		for _, hash := range append(slices.Collect(maps.Values(o.refs)), o.head) {
			if strings.HasPrefix(hash.String(), head.prefix) {
				wants = append(wants, hash)
			}
		}
		if anyCommit && plumbing.IsHash(head.prefix) {
			wants = append(wants, plumbing.NewHash(head.prefix))
		}
	}
	plumbing.HashesSort(wants)
	return slices.DeleteFunc(slices.Compact(wants), plumbing.Hash.IsZero)
}

// commitOf finds the target among the fetched objects.
func (o offer) commitOf(objects *filesystem.Storage, t target) (*object.Commit, error) {
	if t.prefix == "" {
		found, err := peel(objects, t.hash)
		if err != nil {
			return nil, damaged(o.where, err)
		}
		if commit, ok := found.(*object.Commit); ok {
			return commit, nil
		}
		return nil, problem.New(problem.Invalid, "%q is a %s, not a commit", t.name, found.Type()).Next("choose another ref")
	}

	hashes, err := withPrefix(objects, t.prefix)
	if err != nil {
		return nil, damaged(o.where, err)
	}
	var match *object.Commit
	for _, hash := range hashes {
		found, _ := peel(objects, hash)
		if commit, ok := found.(*object.Commit); ok {
			if match != nil && match.Hash != commit.Hash {
				return nil, problem.New(problem.Invalid, "both %.12s and %.12s start with %s", match.Hash, commit.Hash, t.prefix).Next("give more of the hash")
			}
			match = commit
		}
	}
	if match == nil {
		return nil, o.unknown(t.prefix)
	}
	return match, nil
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
	return problem.New(problem.Unavailable, "%s sent a damaged repository: %v", where, err).Next("try again, or run `git fsck` on the source")
}
