package machine

import (
	"slices"
	"strings"

	"sbx/internal/base/names"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
)

// The limits of a machine that comes from an archive or a store.
const (
	MaxFiles = 4096
	maxDepth = 4
	// ImportReserve is the free space that its files leave, for the workspaces that are running.
	ImportReserve = 256 * units.MiB
)

// PlainPath reports whether a stranger may name a file so within a machine. As long
// as nothing but files and directories are made, no such path can lead out of it.
func PlainPath(path string) bool {
	parts := strings.Split(path, "/")
	return len(parts) <= maxDepth && !slices.ContainsFunc(parts, func(part string) bool { return names.CheckSnapshot(part) != nil || part == layout.VolumeTag("") })
}

// MaxLength is how long that file may be. Records are read into memory.
func MaxLength(path string) int64 {
	if strings.HasSuffix(path, ".json") {
		return 4 * units.MiB
	}
	return 4 * units.TiB
}
