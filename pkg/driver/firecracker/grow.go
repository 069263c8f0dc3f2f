package firecracker

import (
	"context"
	"os"
	"path/filepath"
)

// GrowDisk lengthens the writable file, which no other disk shares, with a hole.
func (*firecracker) GrowDisk(_ context.Context, dir string, bytes int64) error {
	path := filepath.Join(dir, diskFile)
	if info, err := os.Stat(path); err != nil || info.Size() >= bytes {
		return err
	}
	if err := os.Truncate(path, bytes); err != nil {
		return err
	}
	return syncDisk(dir)
}
