// Package firecracker runs guests on stock Firecracker, with no root.
package firecracker

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

// Role is the first argument with which the driver starts the running binary
// again, to make the sandbox of a Firecracker process.
const Role = jail.Role

// Main plays [Role], given the arguments after it, and returns an exit status.
// A program that uses the driver calls it before it does anything else.
func Main(args []string) int { return jail.Main(args) }

const (
	// diskFile is the writable disk in a disk directory.
	diskFile = "disk.ext4"

	maxCPUs = 32
	mib     = 1 << 20
)

// New returns the driver.
func New(home layout.Home, cache layout.Cache) driver.Driver {
	return &firecracker{
		programs: program.Store{Downloads: cache.Runtimes(), Kept: home.Shared("firecracker"), Releases: program.OfficialReleases},
		startVMM: startVMM,
	}
}

type firecracker struct {
	microvm.Volumes
	programs program.Store
	startVMM func(context.Context, jail.Spec) (vmm, error)

	// Trying a jail takes as long as a restore, so one success is enough.
	// Should the host change, Start fails with the same remedy.
	jailWorks atomic.Bool
}

func (f *firecracker) Probe(ctx context.Context) (driver.Runtime, error) {
	if runtime.GOARCH != "amd64" {
		return driver.Runtime{}, problem.New(problem.Unavailable, "sbx has no guest kernel for Firecracker on %s", runtime.GOARCH).
			Next("use another driver; `sbx doctor` lists them")
	}
	p, err := f.programs.Find(ctx)
	if err != nil {
		return driver.Runtime{}, err
	}
	if err := host.ProbeKVM(); err != nil {
		return driver.Runtime{}, err
	}
	if _, err := microvm.FindMke2fs(); err != nil {
		return driver.Runtime{}, err
	}
	if !f.jailWorks.Load() {
		ctx, cancel := timeouts.Within(ctx, time.Minute)
		defer cancel()
		if err := jail.Probe(ctx); err != nil {
			return driver.Runtime{}, err
		}
		f.jailWorks.Store(true)
	}
	cpu, err := host.ReadCPU()
	if err != nil {
		return driver.Runtime{}, err
	}
	return driver.Runtime{
		Isolation: "microvm",
		Version:   "Firecracker " + p.Version.String(),
		// The version is no part of it, because the one that saved the memory is kept.
		Fingerprint: "firecracker cpu-" + cpu.Fingerprint,
	}, nil
}

// Fetch is [driver.Fetcher].
func (f *firecracker) Fetch(ctx context.Context) error {
	_, err := f.programs.Get(ctx)
	return err
}

func (*firecracker) NewDisk(ctx context.Context, dir string, img *image.Image, shape driver.Shape) error {
	if err := checkShape(shape); err != nil {
		return err
	}
	return microvm.NewDisk(ctx, dir, img, diskFile, shape.DiskBytes)
}

func checkShape(shape driver.Shape) error {
	if shape.CPUs > maxCPUs {
		return problem.New(problem.Invalid, "a Firecracker guest has at most %d CPUs, not %d", maxCPUs, shape.CPUs).
			Next("pass a smaller --cpus, or --driver qemu")
	}
	if shape.MemoryBytes%mib != 0 {
		return problem.New(problem.Invalid, "a Firecracker guest's memory is a whole number of MiB, and %d bytes is not", shape.MemoryBytes).
			Next("pass --memory %dM", shape.MemoryBytes/mib+1)
	}
	return nil
}

func (*firecracker) CloneDisk(_ context.Context, src, dst string) error {
	if err := shareImages(src, dst); err != nil {
		return err
	}
	if err := copyWritable(src, dst); err != nil {
		return err
	}
	return syncDisk(dst)
}

// shareImages makes the disk directory dst with all of src that is immutable.
func shareImages(src, dst string) error {
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	return microvm.ShareImages(src, dst)
}

func copyWritable(src, dst string) error {
	return durable.Copy(filepath.Join(src, diskFile), filepath.Join(dst, diskFile))
}

func syncDisk(dir string) error { return durable.Sync(filepath.Join(dir, diskFile), dir) }
