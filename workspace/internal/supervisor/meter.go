package supervisor

import (
	"path/filepath"

	"sbx/internal/state/meter"
	"sbx/workspace/internal/netproc"
)

// launchNetwork starts the network's process, which is held to the ceiling and tells the meter what the guest sends.
func (s *supervisor) launchNetwork() error {
	p, err := netproc.Launch(s.console)
	if err != nil {
		return err
	}
	p.OnSent(func(total int64) { s.metered(func(run *meter.Run) { run.Sent(total) }) })
	s.network = &cappedNetwork{guestNetwork: p, home: s.Home, log: s.log}
	return nil
}

// beginMeter comes as the guest begins to run for somebody. A spare has no subject until it is assigned.
func (s *supervisor) beginMeter() {
	if s.Meter == nil {
		return
	}
	dir := s.Dir
	if filepath.Dir(string(dir)) != s.Home.Workspaces() {
		dir = ""
	}
	guest := meter.Guest{Subject: *s.Meter, CPUs: s.record.Shape.CPUs, MemoryBytes: s.record.Shape.MemoryBytes}
	s.metering.Store(meter.Begin(s.Home, guest, dir, func(err error) { s.log.Error("could not record the usage", "error", err) }))
}

func (s *supervisor) metered(tell func(*meter.Run)) {
	if run := s.metering.Load(); run != nil {
		tell(run)
	}
}
