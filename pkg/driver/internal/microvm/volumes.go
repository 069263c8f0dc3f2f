package microvm

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
)

// VolumeFile is the file system in a volume's directory. The guest sees the first as vdd.
const VolumeFile = "volume.ext4"

// UpperDir is where a writable disk has what its guest has added to the image or changed.
const UpperDir = "upper"

// Volumes is most of [driver.Volumes], the same for every microVM.
type Volumes struct{}

func (Volumes) VolumeKind() string { return "microvm" }

func (Volumes) NewVolume(ctx context.Context, dir string, bytes int64) error {
	return FillVolume(dir, func(file string) error { return format(ctx, file, bytes) })
}

func (Volumes) CloneVolume(_ context.Context, src, dst string) error {
	return FillVolume(dst, func(file string) error { return durable.Copy(filepath.Join(src, VolumeFile), file) })
}

// FillVolume makes the directory of a volume whose file write makes.
func FillVolume(dir string, write func(file string) error) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	file := filepath.Join(dir, VolumeFile)
	if err := write(file); err != nil {
		return err
	}
	return durable.Sync(file, dir)
}

// VolumePath is the file of a volume, from its disk directory.
func VolumePath(index int) string { return filepath.Join(driver.VolumeDir("", index), VolumeFile) }

// IsVolume tells the directory of a volume from that of a disk.
func IsVolume(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, VolumeFile))
	return err == nil
}

// CheckVolume says whether a volume has an ext4 file system of its full length.
func CheckVolume(dir string) error { return CheckExt4(filepath.Join(dir, VolumeFile)) }

// CheckImages says whether a disk directory has its immutable files as they were.
func CheckImages(ctx context.Context, dir string) error {
	found := []error{CheckExt4(filepath.Join(dir, RootFile)), CheckExt4(filepath.Join(dir, ModulesFile))}
	for _, name := range []string{KernelFile, BootModulesFile, RootFile, ModulesFile} {
		found = append(found, CheckSums(ctx, filepath.Join(dir, name), nil))
	}
	return Worst(found...)
}

// CheckExt4 reads the superblock alone. The guest's kernel checks the other metadata, and nothing checks the contents.
func CheckExt4(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	super := make([]byte, 64)
	if _, err := f.ReadAt(super, 1024); err != nil || le.Uint16(super[56:]) != 0xEF53 {
		return fmt.Errorf("%s is damaged: it has no ext4 superblock", path)
	}
	if want := int64(le.Uint32(super[4:])) << (10 + le.Uint32(super[24:])&7); size < want {
		return fmt.Errorf("%s is cut short: it has %d of %d bytes", path, size, want)
	}
	return nil
}
