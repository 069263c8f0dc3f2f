package firecracker

import (
	"context"

	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
)

// Caveats says what the driver has to do without on this host.
func (f *firecracker) Caveats(ctx context.Context) (all []error) {
	if p, err := f.programs.Find(ctx); err == nil && p.Flaw != nil {
		all = append(all, p.Flaw)
	}
	if err := probeFUSE(ctx); err != nil {
		all = append(all, withoutFUSE(err, durable.HasReflinks(string(f.home))))
	}
	return all
}

func withoutFUSE(cause error, reflinks bool) error {
	cost, remedy := "a guest gets I/O errors when the host's disk is full", problem.From(cause).Hint
	if !reflinks {
		cost = "each fork or snapshot copies all that the workspace has written, while that is frozen, and all the memory that it has used; " + cost
		remedy += "; or keep $SBX_HOME on XFS or Btrfs"
	}
	return problem.New(problem.Unavailable, "%s, because sbx %s", cost, cause.Error()).Next("%s", remedy)
}
