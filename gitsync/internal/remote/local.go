package remote

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"sbx/gitsync/internal/address"
	"sbx/internal/problem"
)

// dirtyPatience bounds a look that is only worth a notice.
const dirtyPatience = 3 * time.Second

// A Local is a repository on the host.
type Local struct {
	// Root is the top of the working tree, or the repository if that is bare.
	Root   string
	GitDir string
	// Origin is its own origin without credentials, or "".
	Origin string
	// Branch is the one that HEAD names, which may have no commit yet.
	Branch string
	Bare   bool
}

// FindLocal finds the repository that path is in.
func FindLocal(ctx context.Context, path string) (*Local, error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, problem.New(problem.NotFound, "%q does not exist", path).
			Next("check the path; a remote repository starts with https:// or git@")
	} else if err != nil || !info.IsDir() {
		return nil, problem.New(problem.Invalid, "%q is not a directory that can be read", path).Next("give the repository's directory")
	}
	ask := func(args ...string) (string, error) {
		out, err := git(ctx, path, args...).Output()
		return strings.TrimSuffix(string(out), "\n"), err
	}

	gitDir, err := ask("rev-parse", "--absolute-git-dir")
	if exit, failed := errors.AsType[*exec.ExitError](err); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if failed && strings.Contains(string(exit.Stderr), "not a git repository") {
		return nil, problem.New(problem.NotFound, "%q is not in a git repository", path).Next("run `git init` there and commit, or check the path")
	} else if failed {
		first, _, _ := strings.Cut(string(exit.Stderr), "\n")
		return nil, problem.New(problem.Unavailable, "git cannot read %q: %s", path, printable(first)).Next("see what `git status` says there")
	} else if err != nil {
		return nil, missingProgram("git", "git")
	}

	// Each of these fails where there is no such thing.
	l := &Local{GitDir: gitDir}
	if l.Root, err = ask("rev-parse", "--show-toplevel"); err != nil {
		l.Root = strings.TrimSuffix(gitDir, "/.git")
		l.Bare = l.Root == gitDir
	}
	if head, err := ask("symbolic-ref", "--quiet", "HEAD"); err == nil {
		l.Branch = strings.TrimPrefix(head, "refs/heads/")
	}
	if origin, err := ask("remote", "get-url", "origin"); err == nil {
		if address.IsPath(origin) && !filepath.IsAbs(origin) {
			origin = filepath.Join(l.Root, origin)
		}
		l.Origin = printable(address.Redact(origin))
	}
	return l, ctx.Err()
}

// partial reports whether the repository fetches objects as it needs them.
func partial(ctx context.Context, gitDir string) bool {
	return git(ctx, gitDir, "config", "--get-regexp", `^(remote\..*\.promisor|extensions\.partialclone)$`).Run() == nil
}

// Dirty reports whether the working tree is known to hold uncommitted work.
func (l *Local) Dirty(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dirtyPatience)
	defer cancel()

	// git status would run the filters that the repository's own config names.
	scoped, err := git(ctx, l.Root, "config", "--null", "--show-scope", "--name-only", "--list").Output()
	if err != nil {
		return false
	}
	status := git(ctx, l.Root, "status", "--porcelain", "--no-renames", "--ignore-submodules=all", "--untracked-files=normal")
	count := 0
	for fields := strings.Split(string(scoped), "\x00"); len(fields) > 1; fields = fields[2:] {
		if scope, name := fields[0], fields[1]; strings.HasPrefix(name, "filter.") && scope != "global" && scope != "system" {
			n := strconv.Itoa(count)
			status.Env = append(status.Env, "GIT_CONFIG_KEY_"+n+"="+name, "GIT_CONFIG_VALUE_"+n+"=")
			count++
		}
	}
	status.Env = append(status.Env, "GIT_CONFIG_COUNT="+strconv.Itoa(count))
	changes, _ := status.Output()
	return len(changes) > 0
}
