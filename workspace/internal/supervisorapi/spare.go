package supervisorapi

import (
	"context"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// A Spare is a supervisor whose guest is restored and is nobody's yet. It takes
// no requests, reaches nothing, and ends with the process that launched it.
type Spare struct {
	launch *Channel
	dir    layout.Workspace
}

// LaunchSpare is [Processes.Launch] for a guest that is later given its identity by [Spare.Assign].
func LaunchSpare(ctx context.Context, cfg Config) (*Spare, error) {
	cfg.Spare, cfg.Fresh, cfg.Egress = true, true, api.Egress{Mode: api.EgressNone}
	c, err := spawnAndConfigure(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return &Spare{c, cfg.Dir}, nil
}

// Assign makes the guest the workspace that cfg describes, to whose directory its own has been moved.
// The old path must go on leading there. The supervisor removes that link when it ends.
func (s *Spare) Assign(ctx context.Context, cfg Config) error {
	defer s.launch.Close()
	return s.launch.configure(ctx, cfg)
}

// Dismiss tells it to end.
func (s *Spare) Dismiss() { s.launch.Close() }
