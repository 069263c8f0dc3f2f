package gvisor

import (
	"os"
	"path/filepath"

	"sbx/internal/base/units"
	"sbx/pkg/driver"
)

// emptySandbox is the memory of a sandbox and its supervisor, without the guest's.
const emptySandbox = 24 * units.MiB

var _ driver.Weigher = (*gvisor)(nil)

// WeighStart shares nothing, since each sandbox reads the saved pages into memory of its own.
func (*gvisor) WeighStart(spec driver.Spec) (own, shared int64) {
	if spec.Memory == "" {
		return emptySandbox, 0
	}
	return emptySandbox + loadedBytes(spec.Memory), 0
}

// loadedBytes is how much of a memory directory a restore reads in.
func loadedBytes(dir string) (bytes int64) {
	for _, name := range memoryNames() {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// WeighClone is nothing, since clones link every layer.
func (*gvisor) WeighClone(string) int64 { return 0 }

// PID is the sandbox's process ID, until Done.
func (s *sandbox) PID() int { return s.cmd.Process.Pid }
