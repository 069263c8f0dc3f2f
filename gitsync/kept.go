package gitsync

import (
	"context"
	"maps"
	"slices"
	"strings"

	"sbx/internal/base/progress"
)

// kept holds, on the host, the tips that a pull replaced. The workspace that they came from may be gone.
const kept = "refs/sbx/kept/"

func (e *Exchange) keep(ctx context.Context, name, commit string) error {
	ref := kept + e.workspace + "/" + commit
	if err := e.git.Run(ctx, nil, nil, "update-ref", ref, commit); err != nil {
		return err
	}
	progress.Notice(ctx, "what %s held before is kept as %s", strings.TrimPrefix(name, "refs/remotes/"), ref)
	return nil
}

// makeWay moves aside the refs that git cannot have beside those to be fetched, such as fix beside fix/a.
func (e *Exchange) makeWay(ctx context.Context, existing map[string]string, refspecs []string) error {
	for _, old := range slices.Sorted(maps.Keys(existing)) {
		if !slices.ContainsFunc(refspecs, func(spec string) bool {
			_, name, _ := strings.Cut(spec, ":")
			return strings.HasPrefix(name, old+"/") || strings.HasPrefix(old, name+"/")
		}) {
			continue
		}
		if err := e.keep(ctx, old, existing[old]); err != nil {
			return err
		}
		if err := e.git.Run(ctx, nil, nil, "update-ref", "--no-deref", "-d", old, existing[old]); err != nil {
			return err
		}
		delete(existing, old)
	}
	return nil
}

// keepRewritten keeps the old tip of each ref that did not move by a fast-forward, and gives the refs as they are now.
func (e *Exchange) keepRewritten(ctx context.Context, prefix string, before map[string]string) (map[string]string, error) {
	after, err := e.refs(ctx, prefix)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if old := before[name]; old != after[name] && e.git.Run(ctx, nil, nil, "merge-base", "--is-ancestor", old, after[name]) != nil {
			if err := e.keep(ctx, name, old); err != nil {
				return nil, err
			}
		}
	}
	return after, nil
}
