package gitsync

import (
	"context"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
)

// Duplicate copies a local repository into scratch, so that it stands alone on
// another machine: its refs, its index, and the files that are not ignored.
// It also says whether the repository has an origin that is not a path.
func Duplicate(ctx context.Context, source, scratch string) (dir string, hasOrigin bool, _ error) {
	git, err := hostgit.New(nil)
	if err != nil {
		return "", false, err
	}
	return remote.Duplicate(ctx, git, source, scratch)
}
