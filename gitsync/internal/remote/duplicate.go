package remote

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
)

// Duplicate copies the repository that path is in to a directory of the same name in parent.
func Duplicate(ctx context.Context, git hostgit.Git, path, parent string) (dir string, hasOrigin bool, _ error) {
	l, err := findLocal(ctx, git, path)
	if err != nil {
		return "", false, err
	}
	dir = filepath.Join(parent, filepath.Base(l.Root))
	return dir, l.hasRemoteOrigin(), l.duplicate(ctx, git, dir)
}

func (l *Local) hasRemoteOrigin() bool {
	origin, err := gitaddr.Parse(l.Origin)
	return err == nil && origin.Scheme != "file"
}

func (l *Local) duplicate(ctx context.Context, git hostgit.Git, dir string) error {
	gitDir := dir
	if !l.Bare {
		gitDir = filepath.Join(dir, ".git")
	}
	if err := git.Setenv("GIT_ALLOW_PROTOCOL=file").Run(ctx, nil, nil, "clone", "--quiet", "--mirror", "--dissociate", "--template=", "--", l.CommonDir, gitDir); err != nil {
		return problem.New(problem.Unavailable, "git cannot copy %s: %v", l.Root, err).Next("see what `git fsck` says there")
	}
	steps := [][]string{{"config", "--remove-section", "remote.origin"}, {"symbolic-ref", "HEAD", "refs/heads/" + l.Branch}}
	if l.Branch == "" {
		steps[1] = []string{"update-ref", "--no-deref", "HEAD", l.git.Ask(ctx, "rev-parse", "HEAD")}
	}
	settings := map[string]string{"core.bare": strconv.FormatBool(l.Bare), "user.name": l.Config(ctx, "user.name"), "user.email": l.Config(ctx, "user.email")}
	if l.hasRemoteOrigin() {
		settings["remote.origin.url"], settings["remote.origin.fetch"] = gitaddr.Redact(l.Origin), "+refs/heads/*:refs/remotes/origin/*"
	}
	for key, value := range settings {
		if value != "" {
			steps = append(steps, []string{"config", key, value})
		}
	}
	for _, step := range steps {
		if err := git.At(gitDir).Run(ctx, nil, nil, step...); err != nil {
			return err
		}
	}
	if err := durable.ShareDir(filepath.Join(l.CommonDir, "lfs"), filepath.Join(gitDir, "lfs")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if l.Bare {
		return nil
	}
	entries, err := os.ReadDir(l.GitDir)
	for _, e := range entries {
		if e.Name() == "index" || strings.HasPrefix(e.Name(), "sharedindex.") {
			err = errors.Join(err, durable.Copy(filepath.Join(l.GitDir, e.Name()), filepath.Join(gitDir, e.Name())))
		}
	}
	if err != nil {
		return err
	}
	return l.duplicateFiles(ctx, git, dir)
}

func (l *Local) duplicateFiles(ctx context.Context, git hostgit.Git, dir string) error {
	listed, err := l.git.Output(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return err
	}
	// An index may be a stranger's, with names that lead through links or out of the tree.
	from, err := os.OpenRoot(l.Root)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer to.Close()
	for name := range strings.SplitSeq(listed, "\x00") {
		info, err := from.Lstat(name)
		if _, done := to.Lstat(name); err != nil || done == nil {
			continue // it has been deleted, or is listed for each side of a conflict
		}
		if err = to.MkdirAll(filepath.Dir(filepath.Clean(name)), 0o777); err == nil {
			err = duplicateEntry(ctx, git, from, to, name, info)
		}
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
	}
	return nil
}

func duplicateEntry(ctx context.Context, git hostgit.Git, from, to *os.Root, name string, info fs.FileInfo) error {
	source, target := filepath.Join(from.Name(), name), filepath.Join(to.Name(), name)
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		link, err := from.Readlink(name)
		return cmp.Or(err, to.Symlink(link, name))
	case fs.ModeDir:
		if inner, err := findLocal(ctx, git, source); err == nil && inner.Root == source {
			return inner.duplicate(ctx, git, target)
		}
		return to.Mkdir(name, 0o777) // a submodule that is not checked out
	case 0:
		// A hard link would change the file's ctime, and the user's git would then read it again.
		return durable.Copy(source, target)
	}
	return nil
}
