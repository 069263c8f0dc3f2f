package gvisor

import (
	"context"
	"strings"

	"sbx/pkg/driver/internal/store"
)

// A volume is a disk like any other, made from an empty image.

func (*gvisor) VolumeKind() string { return name }

func (*gvisor) NewVolume(ctx context.Context, dir string, _ int64) error {
	return store.Build(ctx, dir, strings.NewReader(""))
}

func (*gvisor) CloneVolume(_ context.Context, src, dst string) error { return store.Clone(src, dst) }
