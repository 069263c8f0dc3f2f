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

func (*firecracker) CheckDisk(ctx context.Context, dir string) error {
	if microvm.IsVolume(dir) {
		return microvm.CheckVolume(dir)
	}
	return microvm.CheckFiles(ctx, dir, diskFile)
}

func (f *firecracker) Salvage(ctx context.Context, disk, dst string) (string, error) {
	if microvm.IsVolume(disk) {
		return "", f.CloneVolume(ctx, disk, dst)
	}
	writable := filepath.Join(disk, diskFile)
	if _, err := os.Stat(writable); errors.Is(err, fs.ErrNotExist) {
		return "", driver.ErrOtherDriver
	}
	return microvm.UpperDir, microvm.FillVolume(dst, func(file string) error { return durable.Copy(writable, file) })
}
