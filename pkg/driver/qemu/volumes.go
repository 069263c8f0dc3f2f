package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

// A volume is one raw file until QEMU first uses it, and from then on a chain whose first layer is that file.
// One rename turns either form into the other. While the raw file is there, layers beside it are leftovers.

var _ driver.VolumeReleaser = (*qemu)(nil)

// flatFile is the raw file while it is being made from the layers.
const flatFile = "flat"

// isLayeredVolume goes by the files that only a disk has, of which no single loss would take all.
func isLayeredVolume(dir string) bool {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	return has(layer(0).file()) && !slices.ContainsFunc([]string{microvm.VolumeFile, microvm.RootFile, microvm.ModulesFile, microvm.KernelFile}, has)
}

func openVolume(dir string) (*chain, error) {
	if microvm.IsVolume(dir) {
		if err := removeLayers(dir); err != nil {
			return nil, err
		}
		if err := durable.Rename(filepath.Join(dir, microvm.VolumeFile), filepath.Join(dir, layer(0).file())); err != nil {
			return nil, err
		}
	}
	return openChain(dir)
}

func removeLayers(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if name := e.Name(); strings.Contains(name, layerSuffix) || strings.HasSuffix(name, markSuffix) || name == flatFile {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return errors.Join(err, durable.Sync(dir))
}

func (q *qemu) CloneVolume(ctx context.Context, src, dst string) error {
	if microvm.IsVolume(src) {
		return q.Volumes.CloneVolume(ctx, src, dst)
	}
	return q.CloneDisk(ctx, src, dst)
}

// ReleaseVolume refuses a damaged one, whose checksums would go with the layers.
func (*qemu) ReleaseVolume(ctx context.Context, dir string) error {
	// Leftovers would pass for the volume once another driver has replaced the raw file.
	if microvm.IsVolume(dir) {
		return removeLayers(dir)
	}
	if !isLayeredVolume(dir) {
		return nil
	}
	if err := checkChain(ctx, dir); err != nil && !errors.Is(err, driver.ErrNothingLost) {
		return err
	}
	c, err := readChain(dir)
	if err != nil {
		return err
	}
	flat := c.path(0)
	if c.top() > 0 || !c.ownsTop() {
		flat = filepath.Join(dir, flatFile)
		defer os.Remove(flat)
		if err = os.RemoveAll(flat); err == nil {
			err = c.flatten(ctx, flat, func(err error) error { return err })
		}
		if err != nil {
			return fmt.Errorf("merge the layers of a volume: %w", err)
		}
	}
	if err := durable.Sync(flat); err != nil {
		return err
	}
	if err := durable.Rename(flat, filepath.Join(dir, microvm.VolumeFile)); err != nil {
		return err
	}
	return removeLayers(dir)
}
