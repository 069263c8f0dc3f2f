package workspace

import (
	"context"
	"errors"

	"sbx/internal/base/progress"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/warm"
)

// driverIsToBlame follows a create that failed. If its guest did not start on KVM, it tries the default
// template at the default size, since one bad image or size must not cost all workspaces their isolation.
func (c *creation) driverIsToBlame(ctx context.Context, choice drivers.Choice, failure error) bool {
	if !choice.NeedsKVM() || !errors.Is(failure, warm.ErrNoStart) || ctx.Err() != nil {
		return false
	}
	progress.Step(ctx, "Checking whether any guest starts on %s", choice.Name)
	base := warm.Base{Driver: choice}
	var err error
	if base.Shape, err = shapeOf(api.CreateRequest{}); err == nil {
		base.Template, base.Image, err = c.plainImage(ctx)
	}
	if err == nil {
		err = c.warm.TryBoot(ctx, base)
	}
	return errors.Is(err, warm.ErrNoStart) && ctx.Err() == nil && choice.NoteFailure(err) == nil && choice.KnownFailure() != nil
}
