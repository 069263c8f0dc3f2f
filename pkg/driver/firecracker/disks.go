package firecracker

import (
	"context"
	"os"

	"sbx/internal/base/image"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

var (
	_ driver.Grower         = (*firecracker)(nil)
	_ driver.VolumeReleaser = (*firecracker)(nil)
)

// NewDisk makes a raw image, as NewVolume does. The first start gives it the form that suits the host.
func (*firecracker) NewDisk(ctx context.Context, dir string, img *image.Image, shape driver.Shape) error {
	if err := checkShape(shape); err != nil {
		return err
	}
	return microvm.NewDisk(ctx, dir, img, diskFile, shape.DiskBytes)
}

func (*firecracker) CloneDisk(_ context.Context, src, dst string) error {
	if err := shareImages(src, dst); err != nil {
		return err
	}
	return diskImage(src).Clone(dst)
}

// shareImages makes the disk directory dst with all of src that is immutable.
func shareImages(src, dst string) error {
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	return microvm.ShareImages(src, dst)
}

func (*firecracker) GrowDisk(_ context.Context, dir string, bytes int64) error {
	return diskImage(dir).Grow(bytes)
}

func (*firecracker) CloneVolume(_ context.Context, src, dst string) error {
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	return volumeImage(src).Clone(dst)
}

func (*firecracker) ReleaseVolume(ctx context.Context, dir string) error {
	return volumeImage(dir).MakeRaw(ctx)
}
