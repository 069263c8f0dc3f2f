package supervisor

import (
	"fmt"

	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
)

// noteSaved takes the memory directory that the guest was restored from or has been captured
// into, or "" after a boot. After a capture, held is what the runtime has for itself.
func (s *supervisor) noteSaved(memory string, held int64) {
	guest := supervisorapi.Weight{Limit: s.record.Shape.MemoryBytes}
	if m, ok := s.machine.(interface{ LayersMemory() bool }); ok {
		guest.Layered = m.LayersMemory()
	}
	if s.weigher != nil && memory != "" {
		guest.Saved, guest.Mapped = s.weigher.WeighStart(driver.Spec{Shape: s.record.Shape, Memory: memory})
	}
	// A microVM keeps its own copy of the pages that went into a new image. They are no growth.
	guest.Saved = max(guest.Saved, held)
	s.lastSaved.Store(&guest)
}

// weigh may be called at any time.
func (s *supervisor) weigh() (guest supervisorapi.Weight) {
	if last := s.lastSaved.Load(); last != nil {
		guest = *last
	}
	guest.Own = s.health.process().Memory()
	return guest
}

// checkRoomToPause keeps a pause that nobody asked for from filling the host's disk. The guest just runs on.
func (s *supervisor) checkRoomToPause() error {
	need, _ := s.weigh().ToSave(durable.HasReflinks(s.Dir.Run()))
	if free, err := host.FreeDisk(string(s.Dir)); err == nil && free < need+captureRoom {
		return fmt.Errorf("saving its memory needs %s of disk space, and the host has %s free", units.FormatSize(need+captureRoom), units.FormatSize(free))
	}
	return nil
}
