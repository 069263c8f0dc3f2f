package broker

import (
	"context"
	"strings"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/lfs"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/state/checkouts"
)

// The two push rules that are not lists of patterns.
const (
	All  = "all"
	None = "none"

	maxRule = 4096
)

// PlaceOf is the inverse of open.
func PlaceOf(r *remote.Remote) checkouts.Place {
	return checkouts.Place{Address: r.Address.Public, Stranger: r.Stranger}
}

func open(ctx context.Context, p checkouts.Place, options remote.Options) (*remote.Remote, error) {
	a, err := gitaddr.Parse(p.Address)
	if err != nil {
		return nil, err
	}
	return remote.New(ctx, a, p.Stranger, options)
}

// OpenLFS gives the client for the source's large files, until ctx ends.
func OpenLFS(ctx context.Context, s checkouts.Source, options remote.Options) (*lfs.Client, error) {
	if s.Address == "" {
		return nil, problem.New(problem.NotFound, "the host does not have them, and cannot reach the repository's origin")
	}
	r, err := open(ctx, s.Place, options)
	if err != nil {
		return nil, err
	}
	dir, err := r.LFSDir(ctx)
	if err == nil && s.LFS.Address != "" {
		r, err = open(ctx, s.LFS, options)
	}
	if err != nil {
		return nil, err
	}
	return lfs.New(ctx, r, s.LFS.Address != "", dir), nil
}

// CheckRule refuses a push rule that is malformed, or that reads as more than it is.
func CheckRule(rule string) error {
	for pattern := range strings.SplitSeq(rule, ",") {
		word := (pattern == All || pattern == None) && pattern != rule
		if word || len(rule) > maxRule || strings.HasPrefix(pattern, "refs/") || !hostgit.ValidRef("refs/heads/"+strings.NewReplacer("*", "x", "?", "x").Replace(pattern)) {
			return problem.New(problem.Invalid, "%.200q is not a rule for pushes", rule).
				Next("give all, none, or branch names such as 'agent/*,fix-*', without refs/heads/")
		}
	}
	return nil
}

// refusal says why the rule forbids changing a ref, or gives "".
func refusal(rule, ref string) string {
	branch, isBranch := strings.CutPrefix(ref, "refs/heads/")
	switch rule {
	case All:
		return ""
	case None, "":
		return "this workspace may not push"
	}
	for pattern := range strings.SplitSeq(rule, ",") {
		if isBranch && matches(pattern, branch) {
			return ""
		}
	}
	return "this workspace may push only the branches " + rule
}

// matches has a star match slashes too, as it does in a refspec.
func matches(pattern, name string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
