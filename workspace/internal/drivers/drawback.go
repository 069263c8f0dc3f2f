package drivers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
)

// A Drawback is something that sbx settles for on this host.
type Drawback struct {
	What  string
	Cause error
}

// TellOnce reports the drawbacks that the user of a state directory has not been told of.
func (c Choice) TellOnce(ctx context.Context, home layout.Home) {
	if progress.Unseen(ctx) {
		return
	}
	for _, d := range c.Drawbacks {
		p := problem.From(d.Cause)
		// The remedy stands for the cause, whose words may differ from one attempt to the next.
		mark := filepath.Join(home.Told(), fmt.Sprintf("%.8x", sha256.Sum256([]byte(d.What+p.Hint))))
		if os.MkdirAll(home.Told(), 0o700) == nil && errors.Is(os.Mkdir(mark, 0o700), fs.ErrExist) {
			continue
		}
		progress.Notice(ctx, "%s, because %s; to change that, %s (said once; `sbx doctor` repeats it)", d.What, p.Message, cmp.Or(p.Hint, "see `sbx doctor`"))
	}
}
