package supervisor

import (
	"cmp"
	"context"
	"errors"

	"sbx/internal/fault"
	"sbx/internal/layout"
	"sbx/pkg/api"
)

// A Spare is a supervisor whose guest is running and is nobody's yet. It takes
// no requests, reaches nothing, and ends with the process that launched it.
type Spare struct {
	launch *channel
	dir    layout.Workspace
}

// LaunchSpare is [Launch] for a guest that is later given its identity by [Spare.Assign].
func LaunchSpare(ctx context.Context, cfg Config) (*Spare, error) {
	cfg.Spare, cfg.Fresh, cfg.Egress = true, true, api.Egress{Mode: api.EgressNone}
	c, err := launch(ctx, cfg)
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

// awaitAssignment has the turn, so nothing but the network runs beside it.
func (s *supervisor) awaitAssignment(launch *channel) error {
	launch.finish(nil)
	decoded := make(chan error, 1)
	var cfg Config
	go func() { decoded <- launch.decoder.Decode(&cfg) }()
	select {
	case err := <-decoded:
		if err != nil {
			return errDismissed
		}
	case <-s.machine.Done():
		return errDismissed
	}
	s.alias = string(s.Dir)
	cfg.guestEvents = s.guestEvents
	s.Config = cfg
	s.guestEvents.Redirect(s.Audit)
	ctx := s.reporting(context.Background(), launch)
	var err error
	if s.policy, err = s.newPolicy(ctx, s.Containment); err != nil {
		return err
	}
	s.network.SetPolicy(s.policy)
	s.auditStart(true)
	return cmp.Or(s.listen(), s.greetAgain(), fault.At("assigned"))
}

var errDismissed = errors.New("the spare guest is no longer wanted")
