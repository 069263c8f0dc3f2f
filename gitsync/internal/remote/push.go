package remote

import (
	"context"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
)

// An Update moves a ref. A zero Old creates it, and a zero New deletes it.
type Update struct {
	Ref      string
	Old, New plumbing.Hash
}

// guardedReceive stands in for git-receive-pack in a repository on the host. A
// guest must not get its hooks run, move its checked-out branch or drop commits.
const guardedReceive = "git -c core.hooksPath=/dev/null -c core.fsmonitor= -c core.alternateRefsCommand=true -c receive.denyCurrentBranch=refuse " +
	"-c receive.denyDeletes=true -c receive.denyNonFastForwards=true -c receive.fsckObjects=true -c receive.autogc=false receive-pack"

// Push makes updates with the objects in the repository gitDir. It gives the
// reason for each that was refused, and what the server had to say.
func (r *Remote) Push(ctx context.Context, gitDir string, updates []Update, atomic bool) (refused map[string]string, said string, _ error) {
	// The user's push.* settings must add nothing to what was asked for.
	args := []string{"push", "--porcelain", "--progress", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"}
	if atomic {
		args = append(args, "--atomic")
	}
	if r.Local != nil {
		args = append(args, "--receive-pack="+guardedReceive)
	}
	l, err := r.List(ctx)
	if err != nil {
		return nil, "", err
	}
	var refspecs []string
	refused = map[string]string{}
	for _, u := range updates {
		if other := l.mistakenFor(u.Ref); other != "" {
			refused[u.Ref] = "sbx: git could take this name for the repository's " + other
			continue
		}
		if r.Local == nil {
			args = append(args, "--force-with-lease="+u.Ref+":"+orEmpty(u.Old))
		}
		refspecs, refused[u.Ref] = append(refspecs, orEmpty(u.New)+":"+u.Ref), "the server did not report on it"
	}
	if len(refspecs) == 0 {
		return refused, "", nil
	} else if atomic && len(refspecs) < len(updates) {
		return nil, "", problem.New(problem.Conflict, "git could take a name in this atomic push for another of the repository's refs")
	}
	var stderr hostgit.Tail
	out := &hostgit.Capped{Limit: maxListing}
	err = r.run(ctx, r.git.At(gitDir).Hostile().Set("push.pushOption", ""), out, &stderr, append(append(args, "--", r.location()), refspecs...)...)

	reported := false
	for line := range strings.Lines(out.String()) {
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); len(fields) == 3 {
			_, ref, _ := strings.Cut(fields[1], ":")
			_, why, _ := strings.Cut(fields[2], " (")
			if reported = true; fields[0] == "!" {
				refused[ref] = r.Address.Scrub(strings.TrimSuffix(why, ")"))
			} else {
				delete(refused, ref)
			}
		}
	}
	if err != nil && !reported {
		return nil, "", r.explain(err, false)
	}
	for line := range strings.Lines(string(stderr)) {
		if text, found := strings.CutPrefix(line, "remote: "); found && !strings.Contains(text, "\r") && r.Local == nil {
			said += strings.TrimRight(r.Address.Scrub(text), " \n") + "\n"
		}
	}
	return refused, said, nil
}

// mistakenFor gives another ref that a push to ref could move: git takes even a full name for an abbreviation.
func (l Listing) mistakenFor(ref string) string {
	for _, other := range []string{"refs/" + ref, "refs/tags/" + ref, "refs/heads/" + ref, "refs/remotes/" + ref, "refs/remotes/" + ref + "/HEAD"} {
		if _, found := l.Refs[other]; found {
			return other
		}
	}
	return ""
}

func orEmpty(hash plumbing.Hash) string {
	if hash.IsZero() {
		return ""
	}
	return hash.String()
}
