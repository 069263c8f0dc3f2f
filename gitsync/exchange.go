package gitsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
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
	// store says that the host's repository is one that sbx made, and not the user's clone.
	store bool
}

// A Move is a ref that an exchange changed. From is "" for a new one.
type Move struct {
	Ref  string `json:"ref"`
	From string `json:"from"`
	To   string `json:"to"`
	// Repository is the one on the host that has the ref, if that is a submodule's.
	Repository string `json:"repository,omitempty"`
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
	return &Exchange{guest: guest, workspace: w.Name, dir: dir, git: git}, err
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
		served <- e.guest.run(guestCtx, ours, &limited{to: ours}, "git", "-c", "receive.shallowUpdate=true", "-c", "uploadpack.allowAnySHA1InWant=true", service, e.dir)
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

// commonDir is the host's directory of objects and refs.
func (e *Exchange) commonDir(ctx context.Context) (string, error) {
	dir, err := e.git.Output(ctx, "rev-parse", "--absolute-git-dir")
	if common, readErr := os.ReadFile(filepath.Join(dir, "commondir")); err == nil && readErr == nil {
		return within(dir, strings.TrimSuffix(string(common), "\n")), nil
	}
	return dir, err
}

// within gives a path that may be relative to dir.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (e *Exchange) hostIsShallow(ctx context.Context) bool {
	return e.git.Ask(ctx, "rev-parse", "--is-shallow-repository") == "true"
}

// script runs sh in the guest's checkout.
func (e *Exchange) script(ctx context.Context, stdin io.Reader, stdout io.Writer, script string, args ...string) error {
	return e.guest.run(ctx, stdin, stdout, append([]string{"sh", "-ec", `cd "$1"; shift; ` + script, "sh", e.dir}, args...)...)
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

// markSafe tells the guest that the host has commits or tags. If that fails, `sbx rm` only refuses needlessly.
func (e *Exchange) markSafe(ctx context.Context, commits ...string) {
	var query, updates strings.Builder
	for _, commit := range slices.Compact(slices.Sorted(slices.Values(commits))) {
		fmt.Fprintln(&query, commit)
	}
	known := &hostgit.Capped{Limit: maxAnswer}
	_ = e.guest.run(ctx, strings.NewReader(query.String()), known, gitIn(e.dir, "cat-file", "--batch-check")...)
	for _, commit := range strings.Fields(query.String()) {
		if strings.Contains(known.String(), commit+" commit") || strings.Contains(known.String(), commit+" tag") {
			fmt.Fprintf(&updates, "update %s%s %[2]s\n", onHost, commit)
		}
	}
	_ = e.guest.run(ctx, strings.NewReader(updates.String()), io.Discard, gitIn(e.dir, "update-ref", "--stdin")...)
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
