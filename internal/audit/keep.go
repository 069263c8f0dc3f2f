package audit

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"sbx/internal/durable"
	"sbx/internal/layout"
)

// usualKeep is how long a log outlives its workspace, unless the user says otherwise.
const usualKeep = 30 * 24 * time.Hour

type retention struct {
	KeepMS int64 `json:"keep_ms"`
}

// Keep sets how long the log stays after its last event, once the workspace is
// gone. Zero is the usual period.
func (l Log) Keep(period time.Duration) error {
	if period == 0 {
		return os.RemoveAll(layout.Audit(l).Keep())
	}
	return durable.WriteRecord(layout.Audit(l).Keep(), format, retention{period.Milliseconds()})
}

// Expired reports whether the log of a removed workspace is due for deletion.
// One whose period cannot be read never is.
func (l Log) Expired(now time.Time) bool {
	dir, r := layout.Audit(l), retention{usualKeep.Milliseconds()}
	if err := durable.ReadRecord(dir.Keep(), format, &r); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	for _, path := range []string{dir.HostEvents(), older(dir.HostEvents())} {
		if info, err := os.Stat(path); err == nil {
			return now.Sub(info.ModTime()).Milliseconds() >= r.KeepMS
		}
	}
	return true
}
