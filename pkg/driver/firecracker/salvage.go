package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sbx/internal/base/problem"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/drive"
	"sbx/pkg/driver/internal/microvm"
	"sbx/pkg/driver/internal/store"
)

// imageIn tells a disk from a volume by the files that only a disk has, of which no single loss would take all.
func imageIn(dir string) (image drive.Image, isDisk bool) {
	if slices.ContainsFunc([]string{diskFile, microvm.RootFile, microvm.ModulesFile, microvm.KernelFile}, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}) {
		return diskImage(dir), true
	}
	return volumeImage(dir), false
}

func (*firecracker) CheckDisk(ctx context.Context, dir string) (err error) {
	image, isDisk := imageIn(dir)
	switch {
	case image.IsLayered():
		if err = image.CheckLayers(ctx); errors.Is(err, store.ErrHeadCopied) {
			err = fmt.Errorf("%w: %w", err, driver.ErrNothingLost)
		}
	case isDisk || image.IsRaw():
		err = microvm.CheckExt4(image.RawPath())
	default:
		return fmt.Errorf("%s has no image: %w", dir, driver.ErrOtherDriver)
	}
	if isDisk {
		return microvm.Worst(err, microvm.CheckImages(ctx, dir))
	}
	return err
}

func (*firecracker) Salvage(ctx context.Context, disk, dst string) (subdir string, _ error) {
	image, isDisk := imageIn(disk)
	if !image.IsRaw() && !image.IsLayered() {
		return "", driver.ErrOtherDriver
	}
	if isDisk {
		subdir = microvm.UpperDir
	}
	return subdir, microvm.FillVolume(dst, func(file string) error { return image.Salvage(ctx, file) })
}

func explainDamage(err error) error {
	if errors.Is(err, store.ErrDamaged) {
		return problem.New(problem.Conflict, "%w", err).Next("`sbx doctor --state` says what can be saved")
	}
	return err
}
