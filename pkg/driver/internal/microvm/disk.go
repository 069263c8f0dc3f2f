// Package microvm is what the drivers that boot a Linux kernel have in common.
package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
)

// The immutable files of a disk directory. The guest sees RootFile as vda,
// ModulesFile as vdb, and the driver's writable disk as vdc.
const (
	KernelFile      = "kernel"
	BootModulesFile = "boot-modules.cpio"
	RootFile        = "root.ext4"
	ModulesFile     = "modules.ext4"
)

// ShareImages gives the disk directory dst the immutable files of src.
func ShareImages(src, dst string) error {
	return ShareWithSums(src, dst, KernelFile, BootModulesFile, RootFile, ModulesFile)
}

// NewDisk makes dir with the immutable files of img, and an empty ext4 file
// system of the given size in the sparse file named writable.
func NewDisk(ctx context.Context, dir string, img *image.Image, writable string, size int64) error {
	root, err := img.RootDisk(ctx)
	if err != nil {
		return err
	}
	kernel, err := img.Kernel(ctx)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for name, src := range map[string]string{
		KernelFile: kernel.ELF, BootModulesFile: kernel.BootModules, RootFile: root, ModulesFile: kernel.ModulesDisk,
	} {
		// The checksums stay in the cache too, or a file that was damaged there would get new ones.
		if err := WriteSums(ctx, src); err != nil {
			return err
		}
		if err := shareWithSums(src, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, writable)
	if err := format(ctx, path, size); err != nil {
		return err
	}
	return durable.Sync(path, dir)
}

// FindMke2fs looks in sbin too, which an ordinary user's PATH lacks on Debian.
func FindMke2fs() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", problem.New(problem.Unavailable, "mke2fs is not installed").Next("install it: sudo apt-get install e2fsprogs")
}

func format(ctx context.Context, path string, size int64) error {
	mke2fs, err := FindMke2fs()
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Truncate(size), f.Close()); err != nil {
		return err
	}
	// The features are spelled out because the host's defaults may be newer than
	// the guest's kernel. A new sparse file reads as zeros, so nothing needs clearing.
	out, err := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384", "-m", "1",
		"-O", "none,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize,sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("format the disk: mke2fs: %w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}
