package gitsync

import (
	"bytes"
	"context"
	"errors"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// submoduleWork gives the states of those of dirs, and of the submodules within them, that hold work of their own.
func (g Guest) submoduleWork(ctx context.Context, dirs []string) (work []api.GitState, _ error) {
	seen := map[string]bool{}
	for len(dirs) > 0 {
		dirs = slices.DeleteFunc(dirs, func(dir string) bool {
			again := seen[dir]
			seen[dir] = true
			return again
		})
		if len(seen) > maxSubmodules {
			return nil, problem.New(problem.Conflict, "it has more than %d submodules", maxSubmodules)
		}
		states, inner := make([]api.GitState, len(dirs)), make([][]string, len(dirs))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(4)
		for i, dir := range dirs {
			states[i] = blank(dir, "")
			group.Go(func() error {
				err := g.unpushed(ctx, &states[i], "--glob=refs/stas[h]")
				if problem.Is(err, problem.Conflict) {
					return nil // git's own complaint means that the submodule is not checked out
				} else if err != nil {
					return err
				}
				if inner[i], err = g.gitlinks(ctx, dir); err != nil {
					return err
				}
				return g.autostashes(ctx, &states[i])
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		work = append(work, slices.DeleteFunc(states, func(s api.GitState) bool { return Unsaved(s) == "" })...)
		dirs = slices.Concat(inner...)
	}
	return work, nil
}

// gitlinks lists the directories of the submodules that a checkout's index has now.
func (g Guest) gitlinks(ctx context.Context, dir string) ([]string, error) {
	sieve := &linkSieve{top: dir}
	err := g.run(ctx, nil, sieve, gitIn(dir, "ls-files", "--stage", "-z")...)
	return sieve.dirs, err
}

// A linkSieve keeps the gitlinks of an index's listing, which can be too long to hold.
type linkSieve struct {
	top   string
	entry []byte
	dirs  []string
}

func (s *linkSieve) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, whole := bytes.Cut(rest, []byte{0})
		if s.entry, rest = append(s.entry, part...), after; len(s.entry) > 2*maxPath || len(s.dirs) > maxSubmodules {
			return 0, errors.New("its index has too long a path, or too many submodules")
		}
		if !whole {
			break
		}
		if _, name, found := bytes.Cut(s.entry, []byte("\t")); found && bytes.HasPrefix(s.entry, []byte("160000 ")) {
			dir := path.Join(s.top, string(name))
			if len(dir) > maxPath {
				return 0, errors.New("the path of a submodule is too long")
			}
			s.dirs = append(s.dirs, dir)
		}
		s.entry = s.entry[:0]
	}
	return len(p), nil
}
