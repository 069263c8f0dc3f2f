package gvisor

import (
	"context"
	"strings"

	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/store"
)

// A volume is a disk like any other, made from an empty image.

func (*gvisor) VolumeKind() string { return name }

func (*gvisor) NewVolume(ctx context.Context, dir string, _ int64) error {
	return store.Build(ctx, dir, strings.NewReader(""))
}

func (*gvisor) CloneVolume(_ context.Context, src, dst string) error { return store.Clone(src, dst) }

func (*gvisor) Salvage(_ context.Context, disk, dst string) (string, error) {
	if !store.IsDisk(disk) {
		return "", driver.ErrOtherDriver
	}
	return "", store.Clone(disk, dst)
}

func (*gvisor) CheckDisk(_ context.Context, dir string) error { return store.Check(dir) }
