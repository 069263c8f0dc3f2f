package gitsync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
)

// Push sends a branch of the host, or with "" the current one, to the guest as
// host/BRANCH. The guest's own branch follows if that loses nothing.
func (e *Exchange) Push(ctx context.Context, branch string) ([]Move, error) {
	if branch = cmp.Or(branch, strings.TrimPrefix(e.git.Ask(ctx, "symbolic-ref", "--quiet", "HEAD"), heads)); branch == "" {
		return nil, problem.New(problem.Invalid, "the host's repository is on no branch: its HEAD is detached").Next("name the branch to send")
	}
	if err := CheckBranch(branch); err != nil {
		return nil, err
	}
	commit := e.git.Ask(ctx, "rev-parse", "--quiet", "--verify", heads+branch)
	if commit == "" {
		return nil, problem.New(problem.NotFound, "the host's repository has no commit on a branch %q", branch).Next("`git branch` lists the branches")
	}
	if err := e.send(ctx, commit, fromHost+branch); err != nil {
		return nil, e.failed("push to", err)
	}
	return e.follow(ctx, branch, commit)
}

// guestCuts lists the commits at which the guest's history ends, if it is shallow.
func (e *Exchange) guestCuts(ctx context.Context) ([]string, error) {
	out := &hostgit.Capped{Limit: maxAnswer}
	err := e.script(ctx, nil, out, `file=$(git rev-parse --git-path shallow); [ ! -e "$file" ] || cat "$file"`)
	return slices.DeleteFunc(strings.Fields(out.String()), func(word string) bool { return !plumbing.IsHash(word) }), err
}

// send pushes from a view whose history also ends where the guest's does. git
// would otherwise take a guest that has a commit to have all its ancestors.
func (e *Exchange) send(ctx context.Context, commit, ref string) error {
	cuts, err := e.guestCuts(ctx)
	if err != nil {
		return err
	}
	dir, err := e.commonDir(ctx)
	if err != nil {
		return err
	}
	view, err := e.git.NewView(os.TempDir(), dir)
	if err != nil {
		return err
	}
	defer view.Remove()
	own, err := os.ReadFile(filepath.Join(view.Dir, "shallow"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(cuts) > 0 {
		if err := view.Write("shallow", append(own, strings.Join(cuts, "\n")+"\n"...)); err != nil {
			return err
		}
	}
	sender := *e
	sender.git = view.Set("push.pushOption", "").Set("push.negotiate", "false")
	err = sender.talk(ctx, "receive-pack", "push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no", "fd::3", "+"+commit+":"+ref)
	if err != nil {
		return rejection(err)
	}
	if len(own) == 0 {
		return nil
	}
	return e.script(ctx, strings.NewReader(string(own)), io.Discard, joinHistories)
}

// joinHistories undoes each of the cuts on its input whose parents the guest has.
// git copies the host's cuts regardless, which would hide that a push is a fast-forward.
const joinHistories = `file=$(git rev-parse --git-path shallow)
while read -r cut; do
	grep -qsx "$cut" "$file" || continue
	parents=$(git cat-file commit "$cut" | sed -n -e '/^$/q' -e 's/^parent //p')
	git rev-list --quiet --objects $parents --not --all 2>/dev/null || continue
	(set -C; sed "/^$cut\$/d" "$file" >"$file.lock")
	if [ -s "$file.lock" ]; then mv "$file.lock" "$file"; else rm "$file" "$file.lock"; fi
done`

// rejection gives the guest's reasons for refusing a push, which git sums up as "failed to push some refs".
func rejection(err error) error {
	failed, ok := errors.AsType[*hostgit.Error](err)
	if !ok {
		return err
	}
	var reasons []string
	for line := range strings.Lines(failed.Stderr) {
		if said, found := strings.CutPrefix(line, "remote: "); found {
			reasons = append(reasons, strings.TrimSpace(said))
		} else if _, why, found := strings.Cut(line, " ("); found && strings.HasPrefix(line, " ! [") {
			reasons = append(reasons, strings.TrimSuffix(strings.TrimSpace(why), ")"))
		}
	}
	if reasons == nil {
		return err
	}
	return problem.New(problem.Conflict, "its git refused: %.400s", termtext.Line(strings.Join(reasons, "; ")))
}

// follow moves the guest's own branch to a commit that it has as host/BRANCH.
func (e *Exchange) follow(ctx context.Context, branch, commit string) ([]Move, error) {
	// Each fails where there is no such thing.
	ask := func(args ...string) string {
		out, _ := e.guest.git(ctx, e.dir, args...)
		return strings.TrimSpace(out)
	}
	was, base := ask("rev-parse", "--quiet", "--verify", heads+branch), ""
	if !plumbing.IsHash(was) {
		was = ""
	} else if base = ask("merge-base", commit, was); base == "" {
		base = e.git.Ask(ctx, "merge-base", commit, was) // it may have more of the history
	}
	if base == commit {
		return []Move{}, nil
	}
	left := func(code problem.Code, why error) *problem.Error {
		return problem.New(code, "%s has the commits as host/%s, but its own %[2]s was left as it is: %w", e.workspace, branch, why)
	}
	current := ask("symbolic-ref", "--quiet", "HEAD") == heads+branch
	gap := was != "" && base == "" && e.hostIsShallow(ctx)
	if gap {
		if why := e.whyNotLeap(ctx, was, commit); why != "" {
			return nil, left(problem.Conflict, errors.New("this clone is shallow, so nothing links the two, and "+why)).
				Next("join them there: sbx exec %s -- sh -c 'git fetch --unshallow && git merge host/%s'", e.workspace, branch)
		}
	}
	var advance []string
	switch {
	case gap && current:
		advance = []string{"checkout", "--quiet", "--no-track", "--no-overwrite-ignore", "-B", branch, commit, "--"}
	case gap:
		advance = []string{"branch", "--force", "--no-track", branch, commit}
	case current:
		advance = []string{"-c", "merge.autoStash=false", "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", fromHost + branch}
	default:
		advance = []string{"fetch", "--no-tags", "--no-recurse-submodules", ".", fromHost + branch + ":" + heads + branch}
	}
	if _, err := e.guest.git(ctx, e.dir, advance...); err != nil {
		return nil, left(problem.From(err).Code, err).Next("commit or stash there, then merge: sbx exec %s -- git merge host/%s", e.workspace, branch)
	}
	if gap {
		progress.Notice(ctx, "this clone is shallow, so %s in %s lacks the history between %.12s and %.12s", branch, e.workspace, was, commit)
	}
	return []Move{{Ref: branch, From: was, To: commit}}, nil
}

// whyNotLeap is "" if a branch may go from was to commit though nobody can tell whether that is a fast-forward.
func (e *Exchange) whyNotLeap(ctx context.Context, was, commit string) string {
	// A commit at which the history ends was not made in the guest.
	cuts, _ := e.guestCuts(ctx)
	if own, err := e.guest.git(ctx, e.dir, "rev-list", "-n1", was, "--not", "--remotes", "--"); !slices.Contains(cuts, was) && (err != nil || own != "") {
		return "it has commits of its own"
	}
	date := func(commit string) int64 {
		out, _ := e.guest.git(ctx, e.dir, "log", "-n1", "--no-show-signature", "--format=%ct", commit, "--")
		seconds, _ := strconv.ParseInt(strings.TrimSpace(out), 10, 64) // a guest that cannot say fails to move the branch too
		return seconds
	}
	if date(commit) < date(was) {
		return "its commit is the newer"
	}
	return ""
}
