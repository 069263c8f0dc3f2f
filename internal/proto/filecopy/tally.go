package filecopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

const (
	maxNotices     = 20
	permissionHint = "check the permissions; --user root has the run of the workspace"
)

// A tally reports how a copy goes.
type tally struct {
	ctx         context.Context
	done, total int64
	notices     int
	buffer      []byte
}

func (t *tally) copy(to io.Writer, from io.Reader) (int64, error) {
	if t.buffer == nil {
		t.buffer = make([]byte, bufferSize)
	}
	return io.CopyBuffer(io.MultiWriter(to, t), from, t.buffer)
}

// Write counts.
func (t *tally) Write(p []byte) (int, error) {
	t.done += int64(len(p))
	progress.Report(t.ctx, progress.Event{Step: "Copying", Done: t.done, Total: t.total, Bytes: true})
	return len(p), context.Cause(t.ctx)
}

func (t *tally) notice(format string, args ...any) {
	if t.notices++; t.notices <= maxNotices {
		progress.Notice(t.ctx, format, args...)
	}
}

func (t *tally) finish() {
	if t.notices > maxNotices {
		progress.Notice(t.ctx, "left out %d more", t.notices-maxNotices)
	}
}

// Explain adds the next step to a lack of permission.
func Explain(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return problem.New(problem.Conflict, "%w", err).Next("%s", permissionHint)
	}
	return err
}

// absolute shows where a relative path was looked for.
func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}
