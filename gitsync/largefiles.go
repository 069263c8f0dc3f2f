package gitsync

import (
	"sync"

	"github.com/go-git/go-git/v5/plumbing"
	"golang.org/x/sync/errgroup"

	"sbx/gitsync/internal/broker"
	"sbx/gitsync/internal/lfs"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

// findLFS notes a server for large files that is not the repository's own.
func (c *Checkout) findLFS() {
	named := c.settings(".lfsconfig").Section("lfs").Option("url")
	if named == "" || c.origin == nil {
		return
	}
	if r, err := c.origin.Related(c.ctx, named); err != nil {
		progress.Notice(c.ctx, "the server in .lfsconfig is not used: %v", err)
	} else {
		c.source.LFS = broker.PlaceOf(r)
	}
}

// HasLargeFiles reports whether WriteTar has written the content of a file in Git LFS.
func (c *Checkout) HasLargeFiles() bool { return c.hasLFS }

// fetchLFS brings the content of the pointers among files to the host, and gives its paths by the pointer's hash.
func (c *Checkout) fetchLFS(files []file) (map[plumbing.Hash]string, error) {
	paths, wanted := map[plumbing.Hash]string{}, map[plumbing.Hash]lfs.Pointer{}
	names, localDir := map[plumbing.Hash]string{}, ""
	if c.from.Local != nil {
		localDir, _ = c.from.LFSDir(c.ctx) // fails only for the cache
	}
	event := progress.Event{Step: "Fetching the large files of " + c.Name, Bytes: true}
	for _, f := range files {
		if c.skipLFS || !f.lfs || names[f.hash] != "" {
			continue
		}
		_, text, err := c.objects.Read(f.hash.String(), lfs.MaxPointer+1)
		if err != nil {
			return nil, c.unreadable(err)
		}
		names[f.hash] = f.path
		if pointer, ok := lfs.ParsePointer(text); ok && localDir != "" && pointer.IsIn(localDir) {
			paths[f.hash] = pointer.Path(localDir)
		} else if ok {
			wanted[f.hash] = pointer
			event.Total += pointer.Size
		}
	}
	c.hasLFS = c.hasLFS || len(paths)+len(wanted) > 0
	if len(wanted) == 0 {
		return paths, nil
	}

	explain := func(what string, err error) error {
		return problem.New(problem.From(err).Code, "cannot get %s from Git LFS: %w", what, err).
			Next("mend that, or set GIT_LFS_SKIP_SMUDGE=1 to get pointers in place of the large files")
	}
	client, err := broker.OpenLFS(c.ctx, c.source, c.options)
	if err != nil {
		return nil, explain("the large files", err)
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(c.ctx)
	group.SetLimit(8)
	for hash, pointer := range wanted {
		group.Go(func() error {
			path, err := client.Download(ctx, pointer)
			if err != nil {
				return explain(names[hash], err)
			}
			mu.Lock()
			defer mu.Unlock()
			paths[hash] = path
			event.Done += pointer.Size
			progress.Report(ctx, event)
			return nil
		})
	}
	return paths, group.Wait()
}
