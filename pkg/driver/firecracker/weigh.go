package firecracker

import (
	"path/filepath"

	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

var _ driver.Weigher = (*firecracker)(nil)

func (*firecracker) WeighStart(spec driver.Spec) (own, shared int64) {
	if spec.Memory == "" {
		return microvm.WeighBoot(spec.Shape), 0
	}
	index, _ := memlayer.Saved(spec.Memory, spec.Shape.MemoryBytes)
	return microvm.Overhead + index.Bytes(), host.Allocated(filepath.Join(spec.Memory, ramFile))
}

// WeighClone counts raw images. Layers are linked.
func (*firecracker) WeighClone(disk string) int64 {
	return host.Allocated(filepath.Join(disk, diskFile)) + microvm.WeighVolumes(disk)
}

// PID is Firecracker's process ID, until Done. It is 0 for a stand-in that is no process.
func (m *machine) PID() int {
	if process, ok := m.vmm.(interface{ PID() int }); ok {
		return process.PID()
	}
	return 0
}
