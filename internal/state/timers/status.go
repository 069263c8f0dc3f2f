package timers

import (
	"encoding/json"
	"os"
	"time"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// Status is what a supervisor last said of its guest. It goes with the
// supervisor, so it is not synced to the disk, and it only ever gains fields.
type Status struct {
	api.Activity
	ActiveAt time.Time `json:"active_at"`
}

// ReadStatus gives the zero Status if there is none.
func ReadStatus(dir layout.Workspace) Status {
	var s Status
	if data, err := os.ReadFile(dir.Activity()); err != nil || json.Unmarshal(data, &s) != nil {
		return Status{}
	}
	return s
}

func (s Status) Write(dir layout.Workspace) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	next := dir.Activity() + ".next"
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	return os.Rename(next, dir.Activity())
}

// InUse reports whether the idle period has yet to begin.
func (s Status) InUse() bool { return s.Sessions > 0 || s.ActiveAt.IsZero() }

// IdlePauseAt is the earliest that a running workspace can be paused for being idle, or zero.
func (s Settings) IdlePauseAt(status Status, now time.Time) time.Time {
	switch {
	case s.Idle == 0:
		return time.Time{}
	case status.InUse():
		return now.UTC().Add(s.Idle)
	case s.IdleSetAt.After(status.ActiveAt):
		return s.IdleSetAt.Add(s.Idle)
	}
	return status.ActiveAt.Add(s.Idle)
}
