package gitsync

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"golang.org/x/sync/errgroup"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/problem"
)

// snapshotTree stores the working tree through a copy of the index, so that what is staged stays so.
const snapshotTree = `cd "$1"; index=$(git rev-parse --git-path index); copy=$index.sbx-$$
trap 'rm -f "$copy"' EXIT
[ ! -e "$index" ] || cp -p "$index" "$copy"
export GIT_INDEX_FILE="$copy"
git add --all --ignore-errors 2>/dev/null || :
git write-tree`

// A Side is one of the two checkouts of a [Diff].
type Side struct {
	Guest          Guest
	Workspace, Dir string
}

// A Change is a path that differs.
type Change struct {
	// Status is "added", "deleted" or "modified", on the way from the first side to the second.
	Status string `json:"status"`
	Path   string `json:"path"`
}

// A Diff compares the files of two checkouts, uncommitted ones too and ignored
// ones not. Only the directories and the files that differ leave the guests.
type Diff struct {
	Changes []Change

	view  hostgit.View
	sides [2]Side
	trees [2]string
	blobs [2]strings.Builder
}

// Compare finds what differs. The caller closes the result.
func Compare(ctx context.Context, a, b Side) (_ *Diff, err error) {
	git, err := hostgit.New(nil)
	if err != nil {
		return nil, err
	}
	d := &Diff{Changes: []Change{}, sides: [2]Side{a, b}}
	if d.view, err = git.Anonymous().Hostile().NewView(os.TempDir(), ""); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	err = d.both(ctx, func(ctx context.Context, i int, side Side) error {
		out := &hostgit.Capped{Limit: maxText}
		if err := side.Guest.run(ctx, nil, out, "sh", "-ec", snapshotTree, "sh", side.Dir); err != nil {
			return err
		}
		if d.trees[i] = strings.TrimSpace(out.String()); !plumbing.IsHash(d.trees[i]) {
			return problem.New(problem.Conflict, "git in the workspace could not list the checkout's files")
		}
		return d.take(ctx, side, d.trees[i]+"\n", "--revs", "--filter=blob:none")
	})
	if err != nil {
		return nil, err
	}
	raw := &hostgit.Capped{Limit: maxPathBytes}
	if err := d.view.Run(ctx, nil, raw, "diff-tree", "-r", "-z", "--raw", "--no-abbrev", d.trees[0], d.trees[1]); err != nil {
		return nil, problem.New(problem.Conflict, "cannot compare %s and %s: %w", a.Workspace, b.Workspace, err).Next("run `git fsck` in both")
	}
	for fields := strings.Split(raw.String(), "\x00"); len(fields) > 1; fields = fields[2:] {
		// Two modes, two hashes and a letter.
		words := strings.Fields(strings.TrimPrefix(fields[0], ":"))
		for i := range d.blobs {
			if words[i] != "000000" && words[i] != "160000" {
				fmt.Fprintln(&d.blobs[i], words[2+i])
			}
		}
		status, known := map[string]string{"A": "added", "D": "deleted"}[words[4]]
		if !known {
			status = "modified"
		}
		d.Changes = append(d.Changes, Change{status, fields[1]})
	}
	return d, nil
}

func (d *Diff) both(ctx context.Context, do func(context.Context, int, Side) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, side := range d.sides {
		group.Go(func() error {
			if err := do(ctx, i, side); err != nil {
				return guestFailed("read", side.Workspace, side.Dir, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// take copies objects out of a guest. Nothing is checked out from them, so their names are only ever printed.
func (d *Diff) take(ctx context.Context, side Side, objects string, options ...string) error {
	pack, sink := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		argv := gitIn(side.Dir, append([]string{"pack-objects", "--quiet", "--stdout", "--window=0"}, options...)...)
		err := side.Guest.run(ctx, strings.NewReader(objects), &limited{to: sink}, argv...)
		sink.CloseWithError(err)
		sent <- err
	}()
	err := d.view.Run(ctx, pack, nil, "index-pack", "--stdin")
	pack.CloseWithError(err)
	if guestErr := <-sent; guestErr != nil {
		return guestErr
	}
	return err
}

// Write prints a patch, or with stat its summary. The text is the guests' own.
func (d *Diff) Write(ctx context.Context, w io.Writer, stat bool) error {
	if len(d.Changes) == 0 {
		return nil
	}
	if err := d.both(ctx, func(ctx context.Context, i int, side Side) error { return d.take(ctx, side, d.blobs[i].String()) }); err != nil {
		return err
	}
	form := "--patch"
	if stat {
		form = "--stat"
	}
	return d.view.Run(ctx, nil, w, "diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv", form,
		"--src-prefix="+d.sides[0].Workspace+"/", "--dst-prefix="+d.sides[1].Workspace+"/", d.trees[0], d.trees[1])
}

// Close deletes the host's copies.
func (d *Diff) Close() { d.view.Remove() }
