package microvm

import (
	"path/filepath"

	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
)

// Overhead is the memory of a runtime and its supervisor, with the pages that an idle guest writes.
const Overhead = 64 * units.MiB

// WeighBoot is the memory that a boot fills. Linux has a record of 64 bytes for each page.
func WeighBoot(shape driver.Shape) int64 {
	return Overhead + min(192*units.MiB+shape.MemoryBytes/64, shape.MemoryBytes)
}

// WeighVolumes is what the raw volumes of a disk directory take.
func WeighVolumes(disk string) (bytes int64) {
	for i := range driver.MaxVolumes {
		bytes += host.Allocated(filepath.Join(disk, VolumePath(i)))
	}
	return bytes
}
