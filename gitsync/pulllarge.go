package gitsync

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/lfs"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
)

// These bound the large files of one pull from one repository. The next pull goes on where that one ended.
const (
	maxLargeFiles = 50_000
	maxLargeBytes = lfs.MaxSize
)

// inLFSStore starts a script in the directory where git-lfs keeps content, or ends it if there is none.
const inLFSStore = `store=$(git config lfs.storage || echo lfs); cd "$(git rev-parse --git-common-dir)"
[ -d "$store/objects" ] || exit 0; cd "$store/objects"; `

// pullLargeFiles copies all that git-lfs holds in the guest and not on the host. Going by
// the attributes of the commits would miss content, since they can change after it is added.
func (e *Exchange) pullLargeFiles(ctx context.Context) error {
	listed := &hostgit.Capped{Limit: maxAnswer}
	if err := e.script(ctx, nil, listed, inLFSStore+`find . -type f -exec wc -c {} +`); err != nil {
		return e.failed("list the large files of", err)
	} else if listed.String() == "" {
		return nil
	}
	common, err := e.commonDir(ctx)
	if err != nil {
		return err
	}
	dir := filepath.Join(within(common, cmp.Or(e.git.Ask(ctx, "config", "lfs.storage"), "lfs")), "objects")
	missing, more := missingLargeFiles(listed.String(), dir)
	if err := e.copyLargeFiles(ctx, missing, dir); err != nil {
		return err
	}
	if more {
		return problem.New(problem.Conflict, "%s has more in Git LFS than one pull takes, which is %d files and %s", e.workspace, maxLargeFiles, units.FormatSize(maxLargeBytes)).
			Next("pull again for the rest; a single file that is larger needs `git push` or `sbx cp`")
	}
	return nil
}

// missingLargeFiles reads lines of a size and a path. Nothing but a well-formed hash is taken from a path.
func missingLargeFiles(listing, dir string) (missing []lfs.Pointer, more bool) {
	var total int64
	for line := range strings.Lines(listing) {
		size, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		n, err := strconv.ParseInt(size, 10, 64)
		p := lfs.Pointer{OID: path.Base(name), Size: n}
		switch {
		case err != nil || !p.Valid() || path.Clean(name) != p.Path(".") || p.IsIn(dir):
		case len(missing) == maxLargeFiles || p.Size > maxLargeBytes-total:
			more = true
		default:
			missing, total = append(missing, p), total+p.Size
		}
	}
	return missing, more
}

// copyLargeFiles takes the files as one stream, since each command in a guest takes a while to start.
func (e *Exchange) copyLargeFiles(ctx context.Context, files []lfs.Pointer, dir string) error {
	if len(files) == 0 {
		return nil
	}
	var names strings.Builder
	event := progress.Event{Step: "Pulling the large files of " + e.workspace, Bytes: true}
	for _, p := range files {
		fmt.Fprintln(&names, p.Path("."))
		event.Total += p.Size
	}
	guestCtx, cancel := context.WithCancel(ctx)
	stream, sink := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		sink.CloseWithError(e.script(guestCtx, strings.NewReader(names.String()), sink, inLFSStore+"xargs cat"))
	}()
	defer func() { cancel(); stream.Close(); <-ended }()
	for _, p := range files {
		if err := p.Save(dir, io.LimitReader(stream, p.Size)); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			next := "`git lfs fsck` in the workspace puts a damaged file aside; then pull again"
			if problem.From(err).Code == problem.NoRoom {
				next = "free some space on the host, then pull again"
			}
			return problem.New(problem.From(err).Code, "cannot pull the large file %s from %s: %w", p.OID, e.workspace, err).Next("%s", next)
		}
		event.Done += p.Size
		progress.Report(ctx, event)
	}
	progress.Notice(ctx, "pulled %s of content in Git LFS from %s", units.FormatSize(event.Total), e.dir)
	return nil
}
