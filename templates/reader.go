package templates

import (
	"context"
	"io"
	"os"

	"sbx/internal/base/progress"
)

// A progressReader reports how far it is through a file, and ends with its context.
type progressReader struct {
	ctx      context.Context
	file     io.Reader
	event    progress.Event
	reported int64
}

func withProgress(ctx context.Context, step string, f *os.File) (*progressReader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	event := progress.Event{Step: step, Total: info.Size(), Bytes: true}
	progress.Report(ctx, event)
	return &progressReader{ctx: ctx, file: f, event: event}, nil
}

func (r *progressReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	n, err := r.file.Read(p)
	r.event.Done += int64(n)
	if r.event.Done-r.reported > r.event.Total/100 || (n > 0 && r.event.Done == r.event.Total) {
		r.reported = r.event.Done
		progress.Report(r.ctx, r.event)
	}
	return n, err
}
