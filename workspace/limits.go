package workspace

import (
	"cmp"
	"context"
	"runtime"
	"strings"
	"unicode"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

const (
	defaultCPUs   = 2
	defaultMemory = 2 * units.GiB
	defaultDisk   = 20 * units.GiB

	maxCPUs   = 32 // Firecracker's limit, kept for all so that shapes carry over
	minMemory = 256 * units.MiB
	minDisk   = 256 * units.MiB
	maxDisk   = 2 * units.TiB
	// sizeStep suits huge pages and every runtime.
	sizeStep = 2 * units.MiB

	// A guest takes the host's disk only as it uses it. This is what a new one needs to get going.
	startDisk = 128 * units.MiB

	maxForks      = 100
	maxLabels     = 64
	maxLabelKey   = 128
	maxLabelValue = 1024
)

// shapeOf fills in the defaults and refuses sizes that this host can never give.
func shapeOf(req api.CreateRequest) (driver.Shape, error) {
	total, _, err := host.Memory()
	if err != nil {
		return driver.Shape{}, err
	}
	cpus := min(runtime.NumCPU(), maxCPUs)
	shape := driver.Shape{
		CPUs:        cmp.Or(req.CPUs, min(defaultCPUs, cpus)),
		MemoryBytes: cmp.Or(req.MemoryBytes, min(defaultMemory, max(total/2/minMemory, 1)*minMemory)),
		DiskBytes:   cmp.Or(req.DiskBytes, defaultDisk),
	}
	switch size := units.FormatSize; {
	case shape.CPUs < 1 || shape.CPUs > cpus:
		return shape, problem.New(problem.Invalid, "a workspace cannot have %d CPUs on this host", shape.CPUs).Next("choose --cpus from 1 to %d", cpus)
	case shape.MemoryBytes < minMemory:
		return shape, problem.New(problem.Invalid, "%s of memory is too little to boot in", size(shape.MemoryBytes)).Next("choose --memory %s or more", size(minMemory))
	case shape.MemoryBytes > total:
		return shape, problem.New(problem.NoRoom, "%s of memory is more than the host's %s", size(shape.MemoryBytes), size(total)).Next("choose a smaller --memory")
	case shape.DiskBytes < minDisk || shape.DiskBytes > maxDisk:
		return shape, problem.New(problem.Invalid, "a workspace cannot have a disk of %s", size(shape.DiskBytes)).Next("choose --disk from %s to %s", size(minDisk), size(maxDisk))
	}
	shape.MemoryBytes = (shape.MemoryBytes + sizeStep - 1) / sizeStep * sizeStep
	shape.DiskBytes = (shape.DiskBytes + sizeStep - 1) / sizeStep * sizeStep
	return shape, nil
}

func (s *stateDir) checkDiskFree(ctx context.Context) error {
	_, free, err := s.room.Free()
	if err == nil && free < startDisk {
		s.reclaim(ctx, startDisk)
		_, free, err = s.room.Free()
	}
	if err == nil && free < startDisk {
		return problem.New(problem.NoRoom, "the disk of %s has %s free, and a new workspace needs %s", s.home, units.FormatSize(free), units.FormatSize(startDisk)).
			Next("free some space; `sbx df` shows what sbx holds")
	}
	return err
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return problem.New(problem.Invalid, "%d labels are too many", len(labels)).Next("use at most %d", maxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key) > maxLabelKey || len(value) > maxLabelValue ||
			strings.ContainsAny(key, "= ") || strings.ContainsFunc(key+value, unicode.IsControl) {
			return problem.New(problem.Invalid, "the label %.140q cannot be stored", key).
				Next("write KEY=VALUE on one line, with up to %d bytes and no spaces in KEY, and up to %d bytes in VALUE", maxLabelKey, maxLabelValue)
		}
	}
	return nil
}

// CheckExec refuses a command that no workspace could run.
func CheckExec(req api.ExecRequest) error {
	if strings.ContainsRune(strings.Join(req.Argv, "")+req.User+req.Workdir, 0) {
		return problem.New(problem.Invalid, "the command holds a NUL byte").Next("pass such data on standard input")
	}
	if req.TimeoutMS < 0 || req.TimeoutMS > units.MaxDuration.Milliseconds() {
		return problem.New(problem.Invalid, "a time-out of %d ms is out of range", req.TimeoutMS).Next("use 0 for none")
	}
	return envvar.Check(req.Env)
}
