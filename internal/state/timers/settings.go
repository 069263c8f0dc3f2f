// Package timers holds the rules of the idle limit, the TTL and checkpoints, and the two
// files through which a daemon and a supervisor agree on them. The rules are
// given the time and read no clock.
//
// Deadlines are by the wall clock, which goes on while the host is suspended.
package timers

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const (
	format = 1

	defaultIdle = 30 * time.Minute
	shortest    = time.Second

	// Keep is how long the snapshot of a workspace that expired is kept.
	Keep = 7 * 24 * time.Hour
	// Heartbeat is the longest that a loop may sleep on its way to a deadline,
	// since Go's timers stand still while the host is suspended.
	Heartbeat = 5 * time.Second
)

// Settings are the timers of one workspace. The zero value has none.
// Only the daemon writes them, in the workspace's turn.
type Settings struct {
	Idle time.Duration `json:"idle_ns"`
	// IdleSetAt starts the idle period afresh.
	IdleSetAt time.Time `json:"idle_set_at"`
	// TTL is the length last given, for forks to inherit.
	TTL       time.Duration `json:"ttl_ns"`
	ExpiresAt time.Time     `json:"expires_at,omitzero"`
	OnExpire  string        `json:"on_expire"`
	// CheckpointEvery is zero for no checkpoints.
	CheckpointEvery time.Duration `json:"checkpoint_every_ns,omitempty"`
	// OffloadAfter is how long it may sleep on the host's disk, or zero for ever.
	OffloadAfter time.Duration `json:"offload_after_ns,omitempty"`
	// Quiet leaves out the warnings of the expiry.
	Quiet bool `json:"quiet,omitempty"`
	// Held keeps connections from waking it, and ExpiredAt is set if an expiry is why.
	Held      bool      `json:"held,omitempty"`
	ExpiredAt time.Time `json:"expired_at,omitzero"`
}

// New gives the timers of a workspace that is ready at now.
func New(req api.Timers, now time.Time) (Settings, error) {
	defaults := Settings{Idle: defaultIdle, IdleSetAt: now.UTC(), OnExpire: api.ExpirePause}
	return defaults.Change(api.TimersRequest{Timers: req}, now)
}

// Check refuses timers that no workspace can have.
func Check(req api.Timers) error {
	if !slices.Contains([]string{"", api.ExpirePause, api.ExpireStop, api.ExpireDelete, api.ExpireDiscard}, req.OnExpire) {
		return problem.New(problem.Invalid, "there is no action on expiry named %q", req.OnExpire).Next("choose pause, stop, delete or discard")
	}
	return cmp.Or(checkLength("idle limit", req.IdleMS), checkLength("TTL", req.TTLMS), checkLength("time between checkpoints", req.CheckpointEveryMS),
		checkLength("time before an offload", req.OffloadAfterMS))
}

func checkLength(what string, ms *int64) error {
	if ms == nil || *ms == 0 || *ms >= shortest.Milliseconds() && *ms <= units.MaxDuration.Milliseconds() {
		return nil
	}
	return problem.New(problem.Invalid, "the %s cannot be %d ms", what, *ms).
		Next("choose from %s to %s, or off", units.FormatDuration(shortest), units.FormatDuration(units.MaxDuration))
}

// Change applies a request. It never lifts a hold.
func (s Settings) Change(req api.TimersRequest, now time.Time) (Settings, error) {
	if err := cmp.Or(Check(req.Timers), checkLength("extension", &req.ExtendMS)); err != nil {
		return s, err
	}
	now = now.UTC()
	switch extension := time.Duration(req.ExtendMS) * time.Millisecond; {
	case extension != 0 && req.TTLMS != nil:
		return s, problem.New(problem.Invalid, "a TTL cannot be both set and extended").Next("leave out --ttl or --extend")
	case extension != 0 && s.ExpiresAt.IsZero():
		return s, problem.New(problem.Conflict, "there is no TTL to extend").Next("set one with --ttl")
	case extension != 0:
		s.ExpiresAt = now.Add(min(max(s.ExpiresAt.Sub(now), 0)+extension, units.MaxDuration))
	case req.TTLMS != nil:
		s.TTL, s.ExpiresAt = time.Duration(*req.TTLMS)*time.Millisecond, time.Time{}
		if s.TTL != 0 {
			s.ExpiresAt = now.Add(s.TTL)
		}
	}
	if req.IdleMS != nil {
		s.Idle, s.IdleSetAt = time.Duration(*req.IdleMS)*time.Millisecond, now
	}
	if req.CheckpointEveryMS != nil {
		s.CheckpointEvery = time.Duration(*req.CheckpointEveryMS) * time.Millisecond
	}
	if req.OffloadAfterMS != nil {
		s.OffloadAfter = time.Duration(*req.OffloadAfterMS) * time.Millisecond
	}
	if req.Warn != nil {
		s.Quiet = !*req.Warn
	}
	s.OnExpire = cmp.Or(req.OnExpire, s.OnExpire, api.ExpirePause)
	return s, nil
}

// Inherited is what a fork gets: the same settings, counted from its own start.
func (s Settings) Inherited() api.Timers {
	return api.Timers{
		IdleMS: new(s.Idle.Milliseconds()), TTLMS: new(s.TTL.Milliseconds()), OnExpire: s.OnExpire,
		CheckpointEveryMS: new(s.CheckpointEvery.Milliseconds()), OffloadAfterMS: new(s.OffloadAfter.Milliseconds()), Warn: new(!s.Quiet),
	}
}

// Due reports whether the TTL has run out and has yet to fire.
func (s Settings) Due(now time.Time) bool { return !s.ExpiresAt.IsZero() && !now.Before(s.ExpiresAt) }

// Holds reports whether connections must leave the workspace asleep.
func (s Settings) Holds(now time.Time) bool { return s.Held || s.Due(now) }

// Fired gives the settings after an expiry, which has used the TTL up.
func (s Settings) Fired() Settings {
	s.Held, s.ExpiredAt, s.ExpiresAt, s.TTL = true, s.ExpiresAt, time.Time{}, 0
	return s
}

// Released gives the settings with no hold.
func (s Settings) Released() Settings {
	s.Held, s.ExpiredAt = false, time.Time{}
	return s
}

// Read gives no timers for a workspace that has no record of them, or with an error.
func Read(dir layout.Workspace) (Settings, error) {
	var s Settings
	err := durable.ReadRecord(dir.Timers(), format, &s)
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	}
	if err != nil {
		return Settings{}, err
	}
	return s, nil
}

func (s Settings) Write(dir layout.Workspace) error {
	return durable.WriteRecord(dir.Timers(), format, s)
}
