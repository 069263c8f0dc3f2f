package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"sbx/internal/state/layout"
	"sbx/internal/sys/child"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver/internal/microvm"
	"sbx/templates"
)

const rootImage, xfsImage = "outer.ext4", "reflinks.xfs"

// nest runs the tests in an emulated machine, on the same kernel as a guest's.
func nest(ctx context.Context, cache layout.Cache, firecracker string, packages, flags []string) error {
	img, err := templates.Get(ctx, cache, templates.Default)
	if err != nil {
		return err
	}
	rootDisk, err := img.RootDisk(ctx)
	if err != nil {
		return err
	}
	kernel, err := img.Kernel(ctx)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "sbx-nested-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	root := tree(filepath.Join(dir, "root"))
	if err := errors.Join(
		root.addPrograms(ctx, firecracker),
		root.addBuilds(cache, img.Tar, rootDisk, kernel.ELF),
		root.addTests(ctx, packages, flags),
		durable.Share(kernel.ELF, filepath.Join(dir, microvm.KernelFile)),
		durable.Share(kernel.BootModules, filepath.Join(dir, microvm.BootModulesFile)),
		durable.Share(kernel.ModulesDisk, filepath.Join(dir, microvm.ModulesFile)),
	); err != nil {
		return err
	}
	if _, err := e2fs(ctx, dir, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-N", "65536", "-d", "root", rootImage, "32G"); err != nil {
		return err
	}
	if err := emulate(ctx, dir); err != nil {
		return err
	}
	if out, _ := e2fs(ctx, dir, "debugfs", "-R", "cat "+passedFile, rootImage); len(out) == 0 {
		return errors.New("the tests did not pass")
	}
	if os.Getenv("SBX_TEST_RECORD") == "" {
		return nil
	}
	return fetchRecordings(ctx, dir, packages)
}

// e2fs runs a program of e2fsprogs in dir.
func e2fs(ctx context.Context, dir, name string, args ...string) ([]byte, error) {
	mke2fs, err := microvm.FindMke2fs()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(mke2fs), name), args...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", name, err, exit.Stderr)
	}
	return out, err
}

// makeXFS fails on a host without xfsprogs. The test that needs it then says so.
func makeXFS(ctx context.Context, path string) error {
	_, err := e2fs(ctx, "/", "mkfs.xfs", "-q", "-m", "reflink=1", "-d", "file,size=16g,name="+path)
	return err
}

// fetchRecordings brings back the JSON files of each package's testdata.
func fetchRecordings(ctx context.Context, dir string, packages []string) error {
	for _, pkg := range packages {
		files, _ := filepath.Glob(filepath.Join(pkg, "testdata", "*.json"))
		for _, file := range files {
			data, err := e2fs(ctx, dir, "debugfs", "-R", "cat "+filepath.Join(sourceDir, file), rootImage)
			if err != nil {
				return err
			}
			if err := os.WriteFile(file, data, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

func emulate(ctx context.Context, dir string) error {
	cpu, err := host.ReadCPU()
	if err != nil {
		return err
	}
	initramfs, err := microvm.Initramfs(dir)
	if err != nil {
		return err
	}
	defer initramfs.Close()
	// With a one-shot timer the machine can sleep for ever once a guest has
	// run in it, as if it had lost an interrupt. A steady tick wakes it.
	own := fmt.Sprintf("nohz=off highres=off reboot=t mitigations=off no_timer_check tsc=reliable tsc_early_khz=%d", cpu.CounterKHz)
	args, err := microvm.KernelArgs(own, make([]byte, ed25519.PublicKeySize))
	if err != nil {
		return err
	}
	cmd := show(exec.CommandContext(ctx, qemu,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", "microvm,rtc=on", "-global", "virtio-mmio.force-legacy=false", "-accel", "tcg", "-m", "8G",
		// QEMU emulates AMD's virtualization but not Intel's, and Firecracker wants a real model's CPUID.
		// AVX is left out because guests run without XSAVE, and some programs trust CPUID alone.
		"-cpu", "EPYC,+svm,+npt,-avx,-avx2,-fma,-f16c",
		"-kernel", microvm.KernelFile, "-initrd", "/proc/self/fd/3", "-append", args,
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file="+rootImage, "-device", "virtio-blk-device,drive=root",
		"-drive", "if=none,id=modules,format=raw,readonly=on,file="+microvm.ModulesFile, "-device", "virtio-blk-device,drive=modules",
		"-device", "virtio-rng-device",
	))
	if makeXFS(ctx, filepath.Join(dir, xfsImage)) == nil {
		cmd.Args = append(cmd.Args, "-drive", "if=none,id=xfs,format=raw,cache=unsafe,file="+xfsImage, "-device", "virtio-blk-device,drive=xfs")
	}
	cmd.Dir, cmd.ExtraFiles = dir, []*os.File{initramfs}
	// QEMU warns of each feature of the model that it cannot emulate.
	var warnings bytes.Buffer
	cmd.Stderr = &warnings
	process, err := child.Spawn(cmd)
	if err != nil {
		return err
	}
	if err := process.Err(); err != nil {
		return fmt.Errorf("%s: %w\n%s", qemu, cmp.Or(ctx.Err(), err), &warnings)
	}
	return nil
}
