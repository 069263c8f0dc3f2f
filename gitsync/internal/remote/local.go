package remote

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
)

// A Local is a repository on the host. It may have come out of an archive, so
// no program that its own configuration names is run.
type Local struct {
	// Root is the top of the working tree, or the repository if that is bare.
	Root string
	// CommonDir has the objects. It differs from GitDir in a linked worktree.
	GitDir, CommonDir string
	// Origin is its own origin, with any credentials, or "".
	Origin string
	// Branch is the one that HEAD names, which may have no commit yet.
	Branch string
	Bare   bool

	git hostgit.Git
}

func findLocal(ctx context.Context, git hostgit.Git, path string) (*Local, error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(problem.NotFound, "%q does not exist", path).
			Next("check the path; a remote repository starts with https:// or git@")
	} else if err != nil || !info.IsDir() {
		return nil, problem.New(problem.Invalid, "%q is not a directory that can be read", path).Next("give the repository's directory")
	}
	git = git.In(path)
	gitDir, err := git.Output(ctx, "rev-parse", "--absolute-git-dir")
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if hostgit.Says(err, "not a git repository") {
		return nil, problem.New(problem.NotFound, "%q is not in a git repository", path).Next("run `git init` there and commit, or check the path")
	} else if err != nil {
		return nil, problem.New(problem.Unavailable, "git cannot read %q: %v", path, err).Next("see what `git status` says there")
	}

	l := &Local{GitDir: gitDir, CommonDir: gitDir, Root: git.Ask(ctx, "rev-parse", "--show-toplevel")}
	if common, err := os.ReadFile(filepath.Join(gitDir, "commondir")); err == nil {
		l.CommonDir = absolute(gitDir, strings.TrimSuffix(string(common), "\n"))
	}
	if l.Root == "" {
		l.Root = strings.TrimSuffix(gitDir, "/.git")
		l.Bare = l.Root == gitDir
	}
	l.Branch = strings.TrimPrefix(git.Ask(ctx, "symbolic-ref", "--quiet", "HEAD"), "refs/heads/")
	if l.Origin = git.Ask(ctx, "remote", "get-url", "origin"); gitaddr.IsPath(l.Origin) {
		l.Origin = absolute(l.Root, l.Origin)
	}
	l.git = git.In(l.Root).Setenv("GIT_ALLOW_PROTOCOL=none")
	return l, context.Cause(ctx)
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Partial reports whether the repository fetches objects as it needs them.
func (l *Local) Partial(ctx context.Context) bool {
	return l.git.Ask(ctx, "config", "--get-regexp", `^(remote\..*\.promisor|extensions\.partialclone)$`) != ""
}

// unfiltered gives a git that does not run the filters of the repository's own configuration.
func (l *Local) unfiltered(ctx context.Context) (hostgit.Git, error) {
	git := l.git
	scoped, err := git.Output(ctx, "config", "--null", "--show-scope", "--name-only", "--list")
	for fields := strings.Split(scoped, "\x00"); len(fields) > 1; fields = fields[2:] {
		if scope, name := fields[0], fields[1]; strings.HasPrefix(name, "filter.") && scope != "global" && scope != "system" {
			if strings.Contains(name, "=") {
				return git, problem.New(problem.Invalid, "the setting %q of %s cannot be turned off", name, l.Root).Next("rename that filter")
			}
			git = git.Set(name, "")
		}
	}
	return git, err
}

// Changes lists the paths that differ from HEAD and are not ignored. With each,
// untracked directories are opened, and only other repositories end in a slash.
func (l *Local) Changes(ctx context.Context, each bool) (paths []string, _ error) {
	git, err := l.unfiltered(ctx)
	if l.Bare || err != nil {
		return nil, err
	}
	untracked := "--untracked-files=normal"
	if each {
		untracked = "--untracked-files=all"
	}
	// Looking inside a submodule would run the filters of its configuration.
	out, err := git.Output(ctx, "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", untracked)
	for entry := range strings.SplitSeq(out, "\x00") {
		if len(entry) > len("XY ") {
			paths = append(paths, entry[len("XY "):])
		}
	}
	return paths, err
}

// Capture stores the index and the changed paths in a view, as two trees, and
// changes nothing in the repository. An index with conflicts gives a zero tree.
func (l *Local) Capture(ctx context.Context, view hostgit.View, paths []string) (staged, working plumbing.Hash, _ error) {
	git, err := l.unfiltered(ctx)
	if err != nil {
		return staged, working, err
	}
	index := filepath.Join(view.Dir, "index")
	if info, err := os.Stat(filepath.Join(l.GitDir, "index")); err == nil {
		// By the index's time git knows which files may have changed without a trace.
		if err := cmp.Or(durable.Copy(filepath.Join(l.GitDir, "index"), index), os.Chtimes(index, info.ModTime(), info.ModTime())); err != nil {
			return staged, working, err
		}
	}
	git = git.Setenv("GIT_INDEX_FILE="+index, "GIT_OBJECT_DIRECTORY="+filepath.Join(view.Dir, "objects")).
		Set("core.splitIndex", "false").Set("core.safecrlf", "false")
	staged = plumbing.NewHash(git.Ask(ctx, "write-tree"))
	err = git.Run(ctx, strings.NewReader(strings.Join(paths, "\x00")), nil, "update-index", "--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin")
	tree, treeErr := git.Output(ctx, "write-tree")
	if err := cmp.Or(err, treeErr); err != nil {
		return staged, working, problem.New(problem.Unavailable, "cannot read the changes in %s: %w", l.Root, err).Next("mend that, or leave out --dirty")
	}
	return staged, plumbing.NewHash(tree), nil
}

// Config reads a setting as it holds in the repository.
func (l *Local) Config(ctx context.Context, key string) string { return l.git.Ask(ctx, "config", key) }
