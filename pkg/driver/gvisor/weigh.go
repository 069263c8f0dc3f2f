package gvisor

import (
	"path/filepath"

	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/memlayer"
)

// emptySandbox is the memory of a sandbox and its supervisor, without the guest's.
const emptySandbox = 24 * units.MiB

var _ driver.Weigher = (*gvisor)(nil)

// WeighStart shares nothing, since each sandbox reads the saved pages into memory of its own.
func (*gvisor) WeighStart(spec driver.Spec) (own, shared int64) {
	if spec.Memory == "" {
		return emptySandbox, 0
	}
	own = emptySandbox + host.Allocated(filepath.Join(spec.Memory, stateFile))
	if isFlat(spec.Memory) {
		return own + host.Allocated(filepath.Join(spec.Memory, flatPagesFile)), 0
	}
	// The layers also hold pages that are no longer in use.
	index, _ := memlayer.Saved(spec.Memory, hostMemoryLimit(spec.Shape.MemoryBytes))
	return own + index.Bytes(), 0
}

// WeighClone is nothing, since clones link every layer.
func (*gvisor) WeighClone(string) int64 { return 0 }

// PID is the sandbox's process ID, until Done.
func (s *sandbox) PID() int { return s.cmd.Process.Pid }
