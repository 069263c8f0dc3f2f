// Package qemu runs guests on QEMU's microvm machine: with KVM where that is
// usable, and emulated elsewhere.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

const (
	program     = "qemu-system-x86_64"
	installHint = "install it: sudo apt-get install qemu-system-x86"
	oldestMajor = 6
)

// New returns the driver.
func New() driver.Driver { return &qemu{} }

type qemu struct {
	microvm.Volumes

	// Asking QEMU its version takes as long as a restore, so the answer is
	// kept for as long as the program's file is the same.
	mu      sync.Mutex
	asked   os.FileInfo
	version string
}

func (q *qemu) Probe(ctx context.Context) (driver.Runtime, error) {
	path, err := findProgram()
	if err != nil {
		return driver.Runtime{}, err
	}
	version, err := q.versionOf(ctx, path)
	if err != nil {
		return driver.Runtime{}, err
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < oldestMajor {
		return driver.Runtime{}, problem.New(problem.Unavailable, "%s is version %q, and sbx needs QEMU %d or later", path, version, oldestMajor).Next("upgrade QEMU")
	}
	if _, err := microvm.FindMke2fs(); err != nil {
		return driver.Runtime{}, err
	}
	if err := checkPtrace(); err != nil {
		return driver.Runtime{}, err
	}
	cpu, err := host.ReadCPU()
	if err != nil {
		return driver.Runtime{}, err
	}
	isolation := "microvm"
	if host.ProbeKVM() != nil {
		isolation = "emulated-microvm"
	}
	return driver.Runtime{
		Isolation: isolation,
		Version:   "QEMU " + version,
		// The microvm machine has no versions, so saved state is good only within a release series.
		Fingerprint: fmt.Sprintf("qemu-%d.%d %s cpu-%s", major, minor, isolation, cpu.Fingerprint),
	}, nil
}

func findProgram() (string, error) {
	if runtime.GOARCH != "amd64" {
		return "", problem.New(problem.Unavailable, "QEMU has no microvm machine for %s", runtime.GOARCH).Next("use another driver; `sbx doctor` lists them")
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return "", problem.New(problem.Unavailable, "QEMU is not installed: %s is not on the PATH", program).Next(installHint)
	}
	return path, nil
}

func (q *qemu) versionOf(ctx context.Context, path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.asked != nil && os.SameFile(q.asked, info) && q.asked.ModTime().Equal(info.ModTime()) {
		return q.version, nil
	}
	ctx, cancel := timeouts.Within(ctx, 30*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", problem.New(problem.Unavailable, "%s does not run: %w", path, err).Next(installHint)
	}
	var version string
	_, after, _ := strings.Cut(string(out), "version ")
	_, _ = fmt.Sscan(after, &version) // an empty version is refused by the caller
	q.asked, q.version = info, version
	return version, nil
}

// checkPtrace refuses hosts where a process may not read its child's memory,
// which is how a capture gets at the guest's.
func checkPtrace() error {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	switch level := strings.TrimSpace(string(scope)); {
	case level == "3", level == "2" && os.Geteuid() != 0:
		return problem.New(problem.Unavailable, "kernel.yama.ptrace_scope is %s, so sbx cannot save a QEMU guest's memory", level).
			Next("run: sudo sysctl kernel.yama.ptrace_scope=1 (from 3, that takes a reboot)")
	}
	return nil
}

func (*qemu) NewDisk(ctx context.Context, dir string, img *image.Image, shape driver.Shape) error {
	return microvm.NewDisk(ctx, dir, img, layer(0).file(), shape.DiskBytes)
}

// CloneDisk links every file. The second link is itself what stops anyone
// writing to the top layer again: see [openChain].
func (*qemu) CloneDisk(ctx context.Context, src, dst string) error {
	c, err := readWholeChain(src)
	if err != nil {
		return err
	}
	// After a crash, the last writes may be in the host's cache alone.
	if err := errors.Join(durable.Sync(c.path(c.top())), os.Mkdir(dst, 0o700)); err != nil {
		return err
	}
	return c.share(ctx, dst)
}
