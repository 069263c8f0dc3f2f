package supervisor

import (
	"context"
	"errors"

	"sbx/internal/base/fault"
	"sbx/workspace/internal/supervisorapi"
)

// awaitAssignment has machineLock, so nothing but the network runs beside it.
func (s *supervisor) awaitAssignment(launch *supervisorapi.Channel) error {
	launch.Finish(nil)
	decoded := make(chan error, 1)
	var cfg supervisorapi.Config
	go func() { decoded <- launch.Receive(&cfg) }()
	select {
	case err := <-decoded:
		if err != nil {
			return errDismissed
		}
	case <-s.machine.Done():
		return errDismissed
	}
	s.alias = string(s.Dir)
	s.Config = cfg
	s.guestEvents.Redirect(s.Audit)
	ctx := s.reporting(context.Background(), launch)
	var err error
	if s.policy, err = s.newPolicy(ctx, s.Containment); err != nil {
		return err
	}
	s.network.SetPolicy(s.policy)
	s.auditStart(true)
	if err := s.listen(); err != nil {
		return err
	}
	if err := s.greetAgain(); err != nil {
		return err
	}
	return fault.At("assigned")
}

var errDismissed = errors.New("the spare guest is no longer wanted")
