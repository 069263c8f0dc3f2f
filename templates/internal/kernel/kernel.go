// Package kernel turns Debian's cloud kernel package into what a microVM boots.
package kernel

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/templates/internal/apt"
	"sbx/templates/internal/ext4"
	"sbx/templates/internal/store"
)

const (
	// revision changes whenever this package would make different files.
	revision = "1"

	// Metapackage depends on the newest kernel.
	Metapackage = "linux-image-cloud-amd64"
	bootModules = "virtio_mmio virtio_blk virtio_net crc32c_generic ext4 overlay virtio_balloon virtio_rng"

	elfFile         = "vmlinux"
	bootModulesFile = "boot-modules.cpio"
	modulesDiskFile = "modules.ext4"
)

// A Fetcher unpacks the newest kernel package under a directory, with its modules indexed.
type Fetcher func(context.Context, *store.Job) (root, release string, err error)

// Recipe describes the build. Any fetcher gives the same files.
func Recipe(fetch Fetcher) store.Recipe {
	return store.Recipe{
		Kind:   "kernel",
		Inputs: []string{revision, ext4.Revision, apt.Release, runtime.GOARCH, bootModules},
		Title:  "the guest kernel",
		Build:  func(ctx context.Context, job *store.Job) error { return build(ctx, job, fetch) },
	}
}

// Describe names the files of a build of [Recipe].
func Describe(b store.Build) image.Kernel {
	return image.Kernel{ID: b.ID, ELF: b.Path(elfFile), BootModules: b.Path(bootModulesFile), ModulesDisk: b.Path(modulesDiskFile)}
}

func build(ctx context.Context, job *store.Job, fetch Fetcher) error {
	if runtime.GOARCH != "amd64" {
		return problem.New(problem.Unavailable, "there is no guest kernel for %s", runtime.GOARCH).
			Next("use an amd64 host for microVMs")
	}
	root, release, err := fetch(ctx, job)
	if err != nil {
		return err
	}
	progress.Step(ctx, "Preparing the guest kernel")
	bzImage, err := os.ReadFile(filepath.Join(root, "boot", "vmlinuz-"+release))
	if err != nil {
		return err
	}
	elf, err := extractELF(bzImage)
	if err != nil {
		return err
	}
	if err := os.WriteFile(job.Path(elfFile), elf, 0o644); err != nil {
		return err
	}
	modules := filepath.Join(root, "lib", "modules")
	archive, err := bootArchive(os.DirFS(filepath.Join(modules, release)), strings.Fields(bootModules))
	if err != nil {
		return err
	}
	if err := os.WriteFile(job.Path(bootModulesFile), archive, 0o644); err != nil {
		return err
	}
	return ext4.FromFS(os.DirFS(modules), job.Path(modulesDiskFile))
}

// FetchOnHost is the [Fetcher] that uses the host's apt.
func FetchOnHost(ctx context.Context, job *store.Job) (root, release string, err error) {
	if err := apt.CheckHost(); err != nil {
		return "", "", err
	}
	scratch, err := job.Scratch()
	if err != nil {
		return "", "", err
	}
	client, err := apt.NewClient(ctx, job, scratch, "amd64")
	if err != nil {
		return "", "", err
	}
	name, err := client.Dependency(ctx, Metapackage)
	if err != nil {
		return "", "", err
	}
	root, release = filepath.Join(scratch, "root"), strings.TrimPrefix(name, "linux-image-")
	// Many hosts have no depmod, so Debian's comes along with all that it links to.
	if err := client.Extract(ctx, "the guest kernel", root, name, "kmod", "libc6", "liblzma5", "libssl3", "libzstd1"); err != nil {
		return "", "", err
	}
	lib := filepath.Join(root, "lib/x86_64-linux-gnu")
	depmod := exec.Command(filepath.Join(lib, "ld-linux-x86-64.so.2"),
		"--library-path", lib+":"+filepath.Join(root, "usr/lib/x86_64-linux-gnu"), "--argv0", "depmod",
		filepath.Join(root, "bin/kmod"), "--basedir", root, "--config", os.DevNull, release)
	depmod.Env = []string{"LC_ALL=C"}
	return root, release, apt.Run(ctx, job, depmod, "Indexing the kernel's modules")
}
