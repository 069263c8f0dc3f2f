package rootfs

import (
	"context"
	"io"
	"sync/atomic"

	"sbx/internal/base/progress"
)

// A Meter reports the reading of one or more archives as one step.
type Meter struct {
	Step  string
	Total int64
	done  atomic.Int64
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

// Watch counts what is read of r, and ends with its context.
func (m *Meter) Watch(ctx context.Context, r io.Reader) io.Reader {
	return readFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		n, err := r.Read(p)
		done, grain := m.done.Add(int64(n)), min(m.Total/100+1, 256<<10)
		if before := done - int64(n); before == 0 || before/grain != done/grain || n > 0 && done >= m.Total {
			progress.Report(ctx, progress.Event{Step: m.Step, Done: min(done, m.Total), Total: m.Total, Bytes: true})
		}
		return n, err
	})
}
