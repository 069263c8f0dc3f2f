package qemu

import (
	"path/filepath"

	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

var _ driver.Weigher = (*qemu)(nil)

func (*qemu) WeighStart(spec driver.Spec) (own, shared int64) {
	if spec.Memory == "" {
		return microvm.WeighBoot(spec.Shape), 0
	}
	index, _ := memlayer.Saved(spec.Memory, spec.Shape.MemoryBytes)
	return microvm.Overhead + index.Bytes() + host.Allocated(filepath.Join(spec.Memory, changesFile)), host.Allocated(filepath.Join(spec.Memory, baseFile))
}

// LayersMemory says that a capture shares the mapped image, unless much of it has changed.
func (*machine) LayersMemory() bool { return true }

// WeighClone leaves the layers out, since clones link them. Only a volume that QEMU has not used yet is copied.
func (*qemu) WeighClone(disk string) int64 { return microvm.WeighVolumes(disk) }
