package gitsync

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/state/checkouts"
	"sbx/pkg/api"
)

// maxAnswer bounds what is read of a guest's git.
const maxAnswer = 16 << 20

// A Guest runs a command in a workspace, as its user, and gives the exit code.
// stdin may be nil. Nothing that it prints can be trusted.
type Guest func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error)

// A Repo is a checkout in a guest.
type Repo = checkouts.Repo

// At describes the checkout once it is unpacked in dir.
func (c *Checkout) At(dir string) Repo {
	r := Repo{Dir: dir, Origin: c.Origin, RefsKey: c.RefsKey()}
	for _, sub := range c.submodules {
		inner := sub.At(path.Join(dir, sub.path))
		r.Submodules = append(append(r.Submodules, inner.Dir), inner.Submodules...)
	}
	return r
}

// State is what a guest would say of the checkout once it is unpacked in dir, if that can be known for nothing.
func (c *Checkout) State(dir string) (s api.GitState, known bool) {
	s = blank(dir, c.Origin)
	s.Branch, s.Commit, s.Dirty, s.CheckedAt = c.refs.branch, c.Commit, len(c.changes), time.Now().UTC()
	s.DirtyFiles = append(s.DirtyFiles, c.changes[:min(len(c.changes), maxNamed)]...)
	upstream, tracked := c.refs.hashes[tracking+s.Branch]
	if tracked {
		s.Upstream = "origin/" + s.Branch
	}
	return s, !tracked || upstream.String() == c.Commit
}

func (g Guest) run(ctx context.Context, stdin io.Reader, stdout io.Writer, argv ...string) error {
	var stderr hostgit.Tail
	code, err := g(ctx, argv, stdin, stdout, &stderr)
	said := strings.Join(strings.Fields(string(stderr)), " ")
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil || code == 0:
		return err
	case code == 127:
		return problem.New(problem.Unavailable, "its image has no git").Next("install git in the workspace, or take files out with `sbx cp`")
	}
	return problem.New(problem.Conflict, "its git says: %w", gitFailure(termtext.Line(cmp.Or(said, "nothing, and failed"))))
}

// A gitFailure is the words of a command that ran in the guest and failed.
type gitFailure string

func (f gitFailure) Error() string { return fmt.Sprintf("%.400s", string(f)) }

// gitIn takes no lock that the user's own git could trip over.
func gitIn(dir string, args ...string) []string {
	return append([]string{"git", "--no-optional-locks", "-C", dir}, args...)
}

func (g Guest) git(ctx context.Context, dir string, args ...string) (string, error) {
	out := &hostgit.Capped{Limit: maxAnswer}
	err := g.run(ctx, nil, out, gitIn(dir, args...)...)
	return out.String(), err
}

// Fetch brings a checkout's remote-tracking refs up to date.
func (g Guest) Fetch(ctx context.Context, dir string) error {
	_, err := g.git(ctx, dir, "fetch", "--quiet", "--prune", "--force", "--no-recurse-submodules", "origin")
	return err
}

// CheckBranch refuses what git would not take for the name of a branch.
func CheckBranch(name string) error {
	if strings.HasPrefix(name, "-") || !hostgit.ValidRef(heads+name) {
		return problem.New(problem.Invalid, "%.200q cannot name a branch", name).Next("use a name such as agent/fix-1")
	}
	return nil
}

// Branch puts a checkout on a new branch. Its files, its index and a merge that is under way stay as they are.
func (g Guest) Branch(ctx context.Context, dir, name string) error {
	if _, err := g.git(ctx, dir, "branch", "--no-track", "--", name); err != nil {
		if _, unborn := g.git(ctx, dir, "rev-parse", "--quiet", "--verify", "HEAD"); unborn == nil {
			return err
		}
	}
	_, err := g.git(ctx, dir, "symbolic-ref", "-m", "sbx fork", "HEAD", heads+name)
	return err
}
