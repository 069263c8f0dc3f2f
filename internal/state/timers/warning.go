package timers

import (
	"fmt"
	"time"

	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// Warning gives the time of the last warning that has come due, and the time
// of the next warning or else of the expiry. Either is zero if there is none.
func (s Settings) Warning(now time.Time) (last, next time.Time) {
	if s.ExpiresAt.IsZero() || s.Due(now) {
		return last, next
	}
	if s.Quiet {
		return last, s.ExpiresAt
	}
	for _, lead := range []time.Duration{10 * time.Minute, time.Minute, 10 * time.Second} {
		at := s.ExpiresAt.Add(-lead)
		if now.Before(at) {
			return last, at
		}
		last = at
	}
	return last, s.ExpiresAt
}

// WarningText is what the terminals of a workspace are told before it expires.
func (s Settings) WarningText(name string, now time.Time) string {
	outcome := "paused"
	switch s.OnExpire {
	case api.ExpireStop:
		outcome = "stopped"
	case api.ExpireDelete, api.ExpireDiscard:
		outcome = "deleted"
	}
	left := units.FormatDuration(max(s.ExpiresAt.Sub(now).Round(time.Second), time.Second))
	return fmt.Sprintf("sbx: %s expires in %s and will be %s. For more time, run on the host: sbx ttl %[1]s --extend 1h", name, left, outcome)
}
