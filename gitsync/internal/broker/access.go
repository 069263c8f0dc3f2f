package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"sbx/gitsync/internal/address"
	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/lfs"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
)

// The two push rules that are not lists of patterns.
const (
	All  = "all"
	None = "none"

	maxRule = 4096
)

// A Place is an address without credentials, and whether it may be sent any.
type Place struct {
	Address  string `json:"address"`
	Stranger bool   `json:"stranger,omitempty"`
}

// PlaceOf is the inverse of [Place.open].
func PlaceOf(r *remote.Remote) Place { return Place{r.Address.Public, r.Stranger} }

func (p Place) open(ctx context.Context, options remote.Options) (*remote.Remote, error) {
	a, err := address.Parse(p.Address)
	if err != nil {
		return nil, err
	}
	return remote.New(ctx, a, p.Stranger, options)
}

// A Source is a repository that a guest may use.
type Source struct {
	Place
	// FetchOnly is for a submodule, which the user did not choose.
	FetchOnly bool `json:"fetch_only,omitempty"`
	// LFS is the server for its large files, if that is not its own.
	LFS Place `json:"lfs,omitzero"`
}

// id is the same in every workspace, so that a clone of a guest need not be changed.
func (s Source) id() string {
	a, _ := address.Parse(s.Address) // the name is only for people
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %t %t", s.Address, s.Stranger, s.FetchOnly))
	return fmt.Sprintf("%s-%x.git", a.Name(), sum[:6])
}

// URL is where a guest finds the source.
func (s Source) URL() string { return Root + s.id() }

// OpenLFS gives the client for the source's large files, until ctx ends.
func (s Source) OpenLFS(ctx context.Context, options remote.Options) (*lfs.Client, error) {
	if s.Address == "" {
		return nil, problem.New(problem.NotFound, "the host does not have them, and cannot reach the repository's origin")
	}
	r, err := s.open(ctx, options)
	if err != nil {
		return nil, err
	}
	dir, err := r.LFSDir(ctx)
	if err == nil && s.LFS.Address != "" {
		r, err = s.LFS.open(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	return lfs.New(ctx, r, s.LFS.Address != "", dir), nil
}

// Access is all that a workspace may do with the user's credentials.
type Access struct {
	Sources []Source `json:"sources"`
	// Push is "all", "none", or patterns of branch names with commas between them.
	Push string `json:"push"`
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
