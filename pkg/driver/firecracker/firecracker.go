// Package firecracker runs guests on stock Firecracker, with no root.
package firecracker

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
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
// Importing the driver is enough for that to happen.
func Main(args []string) int { return jail.Main(args) }

const (
	// diskFile is the raw image of the writable disk in a disk directory.
	diskFile = "disk.ext4"

	maxCPUs = 32
	mib     = 1 << 20
)

// New returns the driver.
func New(home layout.Home, cache layout.Cache) driver.Driver {
	return &firecracker{
		programs: program.Store{Downloads: cache.Runtimes(), Kept: home.Shared("firecracker"), Releases: program.OfficialReleases, SHA256: program.PinnedSHA256},
		home:     home,
		startVMM: startVMM,
	}
}

type firecracker struct {
	microvm.Volumes
	home     layout.Home
	programs program.Store
	startVMM func(context.Context, jail.Spec) (vmm, error)

	// Trying a jail takes as long as a restore, so one success is enough.
	// Should the host change, Start fails with the same remedy.
	jailWorks atomic.Bool
	// prepared is the Run of the last call of Prepare.
	prepared atomic.Pointer[string]
	flawTold atomic.Bool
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
		if err := jail.Probe(ctx, jail.Spec{Tap: true}); err != nil {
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
	p, err := f.programs.Get(ctx)
	if err == nil && p.Flaw != nil && !progress.Unseen(ctx) && !f.flawTold.Swap(true) {
		progress.Notice(ctx, "%v; to change that, %s", p.Flaw, problem.From(p.Flaw).Hint)
	}
	return err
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
