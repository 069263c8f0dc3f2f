package supervisor

import (
	"testing"

	"sbx/internal/base/units"
	"sbx/pkg/driver"
)

// An imageWeigher has saved 1G into an image that restores map.
type imageWeigher struct{ driver.Weigher }

func (imageWeigher) WeighStart(driver.Spec) (own, shared int64) { return 64 * units.MiB, units.GiB }

type layeredMachine struct{ driver.Machine }

func (layeredMachine) LayersMemory() bool { return true }

func TestOnlyTheDiskThatACaptureIsSureToTakeIsDemanded(t *testing.T) {
	const M, G = units.MiB, units.GiB
	for name, c := range map[string]struct {
		machine     driver.Machine
		held, own   int64
		reflinks    bool
		least, most int64
	}{
		"layers, restored":                   {layeredMachine{}, 0, 74 * M, false, 10 * M, G + 74*M},
		"layers, captured while it ran":      {layeredMachine{}, G, G + 10*M, false, 10 * M, 2*G + 10*M},
		"an image, restored":                 {nil, 0, 564 * M, false, G, G + 564*M},
		"an image, captured while it ran":    {nil, G, G, false, G, 2 * G},
		"an image that the guest outgrew":    {nil, 0, 2*G + 64*M, false, 2 * G, 3*G + 64*M},
		"an image whose copy takes no space": {nil, 0, 74 * M, true, 10 * M, 74 * M},
	} {
		s := &supervisor{weigher: imageWeigher{}, machine: c.machine}
		s.record.Shape.MemoryBytes = 4 * G
		s.noteSaved("memory", c.held)
		guest := s.weigh()
		guest.Own = c.own
		if least, most := guest.ToSave(c.reflinks); least != c.least || most != c.most {
			t.Errorf("%s: it takes from %d to %d, want %d to %d", name, least, most, c.least, c.most)
		}
	}
}
