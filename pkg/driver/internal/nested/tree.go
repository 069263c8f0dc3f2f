package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver/internal/microvm"
)

const qemu = "qemu-system-x86_64"

// A tree is the emulated machine's root file system in the making. It borrows
// the host's programs, so that making it needs no network.
type tree string

func (t tree) path(name string) string { return filepath.Join(string(t), name) }

// add puts the host's file src at dst.
func (t tree) add(src, dst string) error {
	if _, err := os.Stat(t.path(dst)); err == nil {
		return nil
	}
	src, err := filepath.EvalSymlinks(src)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(t.path(dst)), 0o755); err != nil {
		return err
	}
	return durable.Copy(src, t.path(dst))
}

// addLibraries adds what the host's program at path is linked against.
func (t tree) addLibraries(ctx context.Context, path string) error {
	out, _ := exec.CommandContext(ctx, "ldd", path).Output() // fails on a static program
	for word := range strings.FieldsSeq(string(out)) {
		if filepath.IsAbs(word) {
			// Without the host's ld.so.cache, the loader looks only in its own directories.
			if err := errors.Join(t.add(word, word), t.add(word, "/lib/"+filepath.Base(word))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t tree) addPrograms(ctx context.Context, firecracker string) error {
	mke2fs, err := microvm.FindMke2fs()
	if err != nil {
		return err
	}
	for _, name := range []string{qemu, mke2fs, "sh", "cat", "git", "ssh", "scp", "ssh-keygen"} {
		path, err := exec.LookPath(name)
		if err != nil {
			return err
		}
		if err := errors.Join(t.add(path, "/usr/bin/"+filepath.Base(name)), t.addLibraries(ctx, path)); err != nil {
			return err
		}
	}
	// git runs these by name.
	for _, name := range []string{"git-upload-pack", "git-receive-pack"} {
		if err := os.Symlink("git", t.path("/usr/bin/"+name)); err != nil {
			return err
		}
	}
	dirs, err := exec.CommandContext(ctx, qemu, "-L", "help").Output()
	if err != nil {
		return fmt.Errorf("ask QEMU where its firmware is: %w", err)
	}
	for dir := range strings.Lines(string(dirs)) {
		for _, name := range []string{"bios-microvm.bin", "qboot.rom", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"} {
			if err := t.add(filepath.Join(strings.TrimSpace(dir), name), "/usr/share/qemu/"+name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return errors.Join(t.add(firecracker, "/opt/firecracker"), t.add("/bin/sh", "/bin/sh"))
}

// addBuilds adds the builds of the cache that hold the given files.
func (t tree) addBuilds(cache layout.Cache, files ...string) error {
	templates := t.path(layout.Cache(cacheDir).Templates())
	err := os.MkdirAll(templates, 0o755)
	// The end-to-end tests keep released versions of sbx here, which the machine could not build.
	if releases := filepath.Join(string(cache), "releases"); err == nil {
		if err = durable.ShareDir(releases, t.path(cacheDir+"/releases")); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	for _, file := range files {
		build := filepath.Base(filepath.Dir(file))
		err = errors.Join(err, durable.ShareDir(filepath.Join(cache.Templates(), build), filepath.Join(templates, build)))
	}
	return err
}

func (t tree) build(ctx context.Context, dst string, args ...string) error {
	if err := show(exec.CommandContext(ctx, "go", append(args[:len(args)-1:len(args)-1], "-o", t.path(dst), args[len(args)-1])...)).Run(); err != nil {
		return err
	}
	return t.addLibraries(ctx, t.path(dst))
}

// addTests builds sbx and the packages' tests, and writes the job that runs them.
func (t tree) addTests(ctx context.Context, packages, flags []string) error {
	if err := t.build(ctx, "/opt/sbx", "build", "sbx/cmd/sbx"); err != nil {
		return err
	}
	j := job{Env: []string{
		"PATH=/usr/bin", "HOME=" + homeDir,
		"SBX_FIRECRACKER=/opt/firecracker", "SBX_TEST_KVM=1", "SBX_TEST_BINARY=/opt/sbx",
		"SBX_TEST_CACHE=" + cacheDir, "SBX_TEST_SMALL_DIR=" + smallDir, "SBX_TEST_REFLINK_DIR=" + reflinkDir,
		// Under QEMU 7.2, a nested guest that uses XSAVE cannot return from a
		// signal handler. Mitigations only cost time here.
		"SBX_TEST_KERNEL_ARGS=noxsave mitigations=off",
		"SBX_TEST_RECORD=" + os.Getenv("SBX_TEST_RECORD"),
		"SBX_TIMEOUT_SCALE=" + cmp.Or(os.Getenv("SBX_TIMEOUT_SCALE"), "10"),
	}}
	for _, pkg := range packages {
		dir := filepath.Join(sourceDir, pkg)
		binary := filepath.Join(dir, "test")
		if err := t.build(ctx, binary, "test", "-c", pkg); err != nil {
			return err
		}
		data := filepath.Join(pkg, "testdata")
		if err := os.CopyFS(t.path(filepath.Join(sourceDir, data)), os.DirFS(data)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		j.Commands = append(j.Commands, command{dir, append([]string{binary}, flags...)})
	}
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return os.WriteFile(t.path(jobFile), text, 0o644)
}
