package firecracker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

func (*firecracker) CheckDisk(_ context.Context, dir string) error {
	return microvm.CheckFiles(dir, diskFile)
}

func (*firecracker) Salvage(_ context.Context, disk, dst string) (string, error) {
	writable := filepath.Join(disk, diskFile)
	if _, err := os.Stat(writable); errors.Is(err, fs.ErrNotExist) {
		return "", driver.ErrOtherDriver
	}
	return microvm.UpperDir, microvm.FillVolume(dst, func(file string) error { return durable.Copy(writable, file) })
}
