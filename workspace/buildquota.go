package workspace

import (
	"context"
	"crypto/rand"

	"sbx/internal/base/problem"
	"sbx/internal/state/meter"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/templates"
)

// A sponsor is the create or the template build that the guests of builds work for. They run
// before its own guest, so they count in its place against the quota, and not beside it.
type sponsor struct {
	holder  string
	subject meter.Subject
	size    api.Resources
}

type sponsorKey struct{}

func (s sponsor) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, sponsorKey{}, s)
}

func sponsorOf(ctx context.Context) sponsor {
	if s, found := ctx.Value(sponsorKey{}).(sponsor); found {
		return s
	}
	return sponsor{holder: rand.Text()}
}

func computeOf(shape driver.Shape) api.Resources {
	return api.Resources{CPUs: shape.CPUs, MemoryBytes: shape.MemoryBytes}
}

// claimBuildGuest gives the size that the guest may have. Nobody chose the usual one, so if the quota has no room for that it gets its sponsor's.
func (s *stateDir) claimBuildGuest(ctx context.Context, usual driver.Shape) (_ driver.Shape, release func(), err error) {
	by := sponsorOf(ctx)
	release, err = s.claim(ctx, "the build", by.holder, computeOf(usual))
	if problem.Is(err, problem.NoRoom) && by.size.CPUs > 0 {
		usual.CPUs, usual.MemoryBytes = min(usual.CPUs, by.size.CPUs), min(usual.MemoryBytes, by.size.MemoryBytes)
		release, err = s.claim(ctx, "the build", by.holder, computeOf(usual))
	}
	return usual, release, err
}

// A claimedGuest counts against the quota until it is closed.
type claimedGuest struct {
	templates.Guest
	release func()
}

func (g claimedGuest) Close() {
	g.Guest.Close()
	g.release()
}
