package audit

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// usualKeep is how long a log outlives its workspace, unless the user says otherwise.
const usualKeep = 30 * 24 * time.Hour

type retention struct {
	Until time.Time `json:"until"`
}

// Keep sets how long the log stays, now that its workspace is gone. Zero is the
// usual period. What an earlier workspace of that name was promised still holds.
func (l Log) Keep(period time.Duration) error {
	path := layout.Audit(l).Keep()
	var r retention
	if err := durable.ReadRecord(path, format, &r); errors.Is(err, durable.ErrNewer) {
		return err
	}
	if until := time.Now().UTC().Add(cmp.Or(period, usualKeep)); until.After(r.Until) {
		r.Until = until
	}
	return durable.WriteRecord(path, format, r)
}

// Expired reports whether the log of a removed workspace is due for deletion.
// One whose period cannot be read never is.
func (l Log) Expired(now time.Time) bool {
	dir := layout.Audit(l)
	var r retention
	if err := durable.ReadRecord(dir.Keep(), format, &r); err != nil && !errors.Is(err, fs.ErrNotExist) || now.Before(r.Until) {
		return false
	}
	// A crash may have come between the last event and Keep.
	last := cmp.Or(modified(dir.HostEvents()), modified(older(dir.HostEvents())))
	return !last.After(modified(dir.Keep())) || now.Sub(last) >= usualKeep
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
