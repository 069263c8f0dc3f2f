package gitsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

const (
	// maxTransfer bounds what a guest can make the host store at once.
	maxTransfer = 4 << 30
	maxBranches = 1000
	// fromHost is where a guest keeps the branches that the host sent.
	fromHost = "refs/remotes/host/"
)

// An Exchange moves commits between a repository on the host and a checkout in a guest.
type Exchange struct {
	guest     Guest
	workspace string
	dir       string // in the guest
	git       hostgit.Git
}

// A Move is a ref that an exchange changed. From is "" for a new one.
type Move struct {
	Ref  string `json:"ref"`
	From string `json:"from"`
	To   string `json:"to"`
}

// NewExchange pairs the repository that hostDir is in with one of a workspace's:
// the one that which names, or else the only one, or else the one with the same origin.
func NewExchange(ctx context.Context, hostDir string, w api.Workspace, which string, guest Guest) (*Exchange, error) {
	git, err := hostgit.New(nil)
	if err != nil {
		return nil, err
	}
	git = git.In(hostDir)
	if _, err := git.Output(ctx, "rev-parse", "--git-dir"); err != nil {
		return nil, problem.New(problem.NotFound, "cannot use %s as a git repository: %w", hostDir, err).Next("run this in your clone of the repository")
	}
	origins := []string{gitaddr.Redact(git.Ask(ctx, "remote", "get-url", "origin")), git.Ask(ctx, "rev-parse", "--show-toplevel")}
	dir, err := Choose(w, which, origins...)
	return &Exchange{guest, w.Name, dir, git}, err
}

// Choose gives the directory of the workspace's repository that which names, by
// its directory or the last part of that. Without a name it is the only one, or the one with one of the origins.
func Choose(w api.Workspace, which string, origins ...string) (string, error) {
	repos := slices.DeleteFunc(slices.Clone(w.Git), func(s api.GitState) bool { return s.Origin == "" })
	if len(repos) == 0 {
		return "", problem.New(problem.Conflict, "%s has no repository", w.Name).Next("make a workspace with `sbx create --repo`")
	}
	plain := func(origin string) string { return strings.TrimSuffix(strings.TrimRight(origin, "/"), ".git") }
	var names []string
	for _, s := range repos {
		name := s.Dir[strings.LastIndex(s.Dir, "/")+1:]
		sameOrigin := slices.ContainsFunc(origins, func(origin string) bool { return plain(origin) == plain(s.Origin) })
		if which == name || which == s.Dir || which == "" && (len(repos) == 1 || len(origins) == 0 || sameOrigin) {
			return s.Dir, nil
		}
		names = append(names, name)
	}
	return "", problem.New(problem.Invalid, "it is not clear which repository of %s is meant", w.Name).Next("give --repo with one of %s", strings.Join(names, ", "))
}

// A limited writer fails, and says so, beyond maxTransfer.
type limited struct {
	to   io.Writer
	sent int64
}

var errTooMuch = errors.New("the workspace sent more than 4 GiB")

func (l *limited) Write(p []byte) (int, error) {
	if l.sent += int64(len(p)); l.sent > maxTransfer {
		return 0, errTooMuch
	}
	return l.to.Write(p)
}

// talk runs the host's git with the guest's service as the remote "fd::3". The
// guest is then a stranger's server, which git is built to be safe from.
func (e *Exchange) talk(ctx context.Context, service string, args ...string) error {
	ours, theirs, err := unixsock.Pair()
	if err != nil {
		return err
	}
	defer ours.Close()
	guestCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	served := make(chan error, 1)
	go func() {
		served <- e.guest.run(guestCtx, ours, &limited{to: ours}, "git", service, e.dir)
		_, _ = ours.CloseRead(), ours.CloseWrite() // git then fails by itself, if it needed more
	}()
	cmd := e.git.Hostile().Setenv("GIT_ALLOW_PROTOCOL=fd").Set("protocol.version", "0").Command(ctx, args...)
	cmd.ExtraFiles = []*os.File{theirs}
	err = hostgit.Finish(ctx, cmd)
	theirs.Close()
	cancel()
	if guestErr := <-served; err != nil && guestErr != nil && !errors.Is(guestErr, context.Canceled) && !errors.Is(guestErr, syscall.EPIPE) && hostgit.Says(err, "could not read from remote", "early eof") {
		return guestErr
	}
	return err
}

func (e *Exchange) refs(ctx context.Context, prefix string) (map[string]string, error) {
	out, err := e.git.Output(ctx, "for-each-ref", "--format=%(objectname) %(refname)", prefix)
	refs := map[string]string{}
	for line := range strings.Lines(out) {
		hash, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		refs[name] = hash
	}
	return refs, err
}

// Pull copies the guest's branches to sbx/WORKSPACE/*. Beside those it changes
// only refs/sbx/kept/WORKSPACE/*, which has the tips that had to make way.
func (e *Exchange) Pull(ctx context.Context) ([]Move, error) {
	states, err := e.guest.Status(ctx, Repo{Dir: e.dir})
	if err != nil {
		return nil, e.failed("read", err)
	}
	listed, err := e.guest.git(ctx, e.dir, "for-each-ref", "--format=%(refname)", heads)
	if err != nil {
		return nil, e.failed("read", err)
	}
	prefix := "refs/remotes/sbx/" + e.workspace + "/"
	var refspecs []string
	for name := range strings.FieldsSeq(listed) {
		if branch, found := strings.CutPrefix(name, heads); !found || !hostgit.ValidRef(name) {
			progress.Notice(ctx, "%.100q is not the name of a branch, and was left out", name)
		} else if refspecs = append(refspecs, "+"+name+":"+prefix+branch); len(refspecs) > maxBranches {
			return nil, problem.New(problem.Conflict, "%s has more than %d branches", e.workspace, maxBranches).Next("delete some there")
		}
	}
	if states[0].Branch == "" {
		refspecs = append(refspecs, "+HEAD:"+prefix+"HEAD")
	}
	before, err := e.refs(ctx, prefix)
	if err != nil || len(refspecs) == 0 {
		return []Move{}, err
	}
	if err := e.makeWay(ctx, before, refspecs); err != nil {
		return nil, err
	}
	// The reflog keeps what a rewritten branch held until keepRewritten has run.
	checked := *e
	checked.git = e.git.Set("fetch.fsckObjects", "true").Set("core.logAllRefUpdates", "always").Set("gc.auto", "0").Set("maintenance.auto", "false")
	fetch := []string{"fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head", "fd::3"}
	fetchErr := checked.talk(ctx, "upload-pack", append(fetch, refspecs...)...)
	// A fetch that failed or was interrupted may have moved some refs.
	after, err := e.keepRewritten(context.WithoutCancel(ctx), prefix, before)
	if fetchErr != nil {
		return nil, e.failed("pull from", fetchErr)
	} else if err != nil {
		return nil, err
	}
	moves := []Move{}
	var tips []string
	for _, spec := range refspecs {
		_, name, _ := strings.Cut(spec, ":")
		if after[name] == "" {
			return nil, problem.New(problem.Conflict, "%s was not pulled, because neither side has the start of its history", name).Next("run `git fetch` here, then try again")
		} else if before[name] != after[name] {
			moves = append(moves, Move{strings.TrimPrefix(name, "refs/remotes/"), before[name], after[name]})
		}
		tips = append(tips, after[name])
	}
	if left := Unsaved(api.GitState{Dirty: states[0].Dirty, DirtyFiles: states[0].DirtyFiles, Stashes: states[0].Stashes}); left != "" {
		progress.Notice(ctx, "only commits are pulled, and %s also has %s", e.workspace, left)
	}
	if e.mayUseLFS(ctx, tips...) {
		progress.Notice(ctx, "files in Git LFS came as pointers; `git push` in %s sends their content", e.workspace)
		tips = slices.DeleteFunc(tips, func(tip string) bool { return e.mayUseLFS(ctx, tip) })
	}
	e.markSafe(ctx, tips...)
	return moves, nil
}

// mayUseLFS is false only if it is known that neither the tips nor the unsaved commits behind them put files in LFS.
func (e *Exchange) mayUseLFS(ctx context.Context, tips ...string) bool {
	unsaved, err := e.guest.git(ctx, e.dir, slices.Concat([]string{"rev-list"}, tips, []string{"--not", "--remotes", "--glob=" + onHost + "*", "--"})...)
	if err != nil {
		return true
	}
	for commits := range slices.Chunk(slices.Concat(tips, strings.Fields(unsaved)), maxBranches) {
		grep := slices.Concat([]string{"grep", "--quiet", "filter=lfs"}, commits, []string{"--", ":(glob)**/.gitattributes"})
		const noMatch = 1
		if code, err := e.guest(ctx, gitIn(e.dir, grep...), nil, io.Discard, io.Discard); err != nil || code != noMatch {
			return true
		}
	}
	return false
}

// markSafe tells the guest that the host has commits. If that fails, `sbx rm` only refuses needlessly.
func (e *Exchange) markSafe(ctx context.Context, commits ...string) {
	var query, updates strings.Builder
	for _, commit := range slices.Compact(slices.Sorted(slices.Values(commits))) {
		fmt.Fprintln(&query, commit)
	}
	known := &hostgit.Capped{Limit: maxAnswer}
	_ = e.guest.run(ctx, strings.NewReader(query.String()), known, gitIn(e.dir, "cat-file", "--batch-check")...)
	for _, commit := range strings.Fields(query.String()) {
		if strings.Contains(known.String(), commit+" commit") {
			fmt.Fprintf(&updates, "update %s%s %[2]s\n", onHost, commit)
		}
	}
	_ = e.guest.run(ctx, strings.NewReader(updates.String()), io.Discard, gitIn(e.dir, "update-ref", "--stdin")...)
}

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
	sent := *e
	sent.git = e.git.Set("push.pushOption", "").Set("push.negotiate", "false")
	err := sent.talk(ctx, "receive-pack", "push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no", "fd::3", "+"+commit+":"+fromHost+branch)
	if err != nil {
		return nil, e.failed("push to", err)
	}
	// Each fails where there is no such thing.
	was, _ := e.guest.git(ctx, e.dir, "rev-parse", "--quiet", "--verify", heads+branch)
	current, _ := e.guest.git(ctx, e.dir, "symbolic-ref", "--quiet", "HEAD")
	if _, err := e.guest.git(ctx, e.dir, "merge-base", "--is-ancestor", commit, heads+branch); err == nil {
		return []Move{}, nil
	}
	advance := []string{"fetch", "--no-tags", "--no-recurse-submodules", ".", fromHost + branch + ":" + heads + branch}
	if strings.TrimSpace(current) == heads+branch {
		advance = []string{"-c", "merge.autoStash=false", "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", fromHost + branch}
	}
	if _, err := e.guest.git(ctx, e.dir, advance...); err != nil {
		return nil, problem.New(problem.From(err).Code, "%s has the commits as host/%s, but its own %[2]s was left as it is: %w", e.workspace, branch, err).
			Next("commit or stash there, then merge: sbx exec %s -- git merge host/%s", e.workspace, branch)
	}
	return []Move{{branch, short(strings.TrimSpace(was)), commit}}, nil
}

func (e *Exchange) failed(verb string, err error) error {
	return guestFailed(verb, e.workspace, e.dir, err)
}

func guestFailed(verb, workspace, dir string, err error) error {
	if _, ok := errors.AsType[*api.Error](err); ok || errors.Is(err, context.Canceled) {
		return err
	}
	p := problem.From(err)
	return problem.New(p.Code, "cannot %s %s: %w", verb, workspace, err).Next("%s", cmp.Or(p.Hint, "check its repository: sbx exec "+workspace+" -- git -C "+dir+" fsck"))
}
