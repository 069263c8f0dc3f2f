package supervisor

import (
	"context"
	"errors"

	"sbx/internal/base/fault"
	"sbx/internal/state/machine"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
)

// startSpare runs a guest that has nothing of a user's, and later gives it its identity.
func (s *supervisor) startSpare(ctx context.Context, launch *supervisorapi.Channel) (err error) {
	if err := s.start(ctx); err != nil {
		return err
	}
	if err := s.awaitAssignment(launch); err != nil {
		return err
	}
	s.guestEvents.Redirect(s.Audit)
	s.beginMeter()
	if s.policy, err = s.newPolicy(ctx, s.Containment); err != nil {
		return err
	}
	if err := s.network.SetPolicy(s.policy); err != nil {
		return err
	}
	s.auditStart(true)
	if err := s.listen(); err != nil {
		return err
	}
	if err := s.greetAgain(); err != nil {
		return err
	}
	return fault.At("assigned")
}

// startFrozenSpare loads a guest, and runs it only once it has its own policy.
func (s *supervisor) startFrozenSpare(ctx context.Context, launch *supervisorapi.Channel) error {
	restored, err := s.startMachine(ctx)
	if err != nil {
		return err
	}
	if !restored {
		// A create that does not use the pool tells its user why.
		return driver.ErrMemoryUnusable
	}
	if err := s.awaitAssignment(launch); err != nil {
		return err
	}
	if s.record, err = machine.Read(s.Dir.Machine()); err != nil {
		return err
	}
	if err := errors.Join(s.listen(), fault.At("assigned")); err != nil {
		return err
	}
	return s.runMachine(ctx, true)
}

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
	case <-s.network.Done():
		return errDismissed
	case <-s.machine.Done():
		return errDismissed
	}
	s.alias = string(s.Dir)
	s.Config = cfg
	return nil
}

var errDismissed = errors.New("the spare guest is no longer wanted")
