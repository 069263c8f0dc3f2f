// Package gvisor runs guests on gVisor's kernel, which is built into sbx. It
// needs no KVM, no root and no other program. docs/internals/gvisor.md has the design.
package gvisor

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/gvisor/internal/sentry"
	"sbx/pkg/driver/internal/store"
)

const name = "gvisor"

// New returns the driver. A program that uses it must call [Main] first.
func New(home layout.Home, cache layout.Cache) driver.Driver {
	return &gvisor{builds: buildCache{local: home.Shared(name), shared: cache.Runtimes()}}
}

// Main does not return if this process was started to be a sandbox.
func Main() {
	if len(os.Args) == 2 && os.Args[1] == control.Role {
		os.Exit(sentry.Main())
	}
}

type gvisor struct {
	builds buildCache
	// works remembers a probe that succeeded, since each one starts a process.
	works atomic.Bool
}

func (g *gvisor) Probe(ctx context.Context) (driver.Runtime, error) {
	if os.Getpagesize() != store.BlockSize || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return driver.Runtime{}, problem.New(problem.Unavailable, "gVisor needs amd64 or arm64 with 4 kB pages").
			Next("use another driver; `sbx doctor` lists them")
	}
	if !g.works.Load() {
		if err := probe(ctx); err != nil {
			return driver.Runtime{}, err
		}
		g.works.Store(true)
	}
	cpu, err := host.ReadCPU()
	if err != nil {
		return driver.Runtime{}, err
	}
	return driver.Runtime{
		Isolation: name,
		Version:   "gVisor " + moduleVersion() + " (built in)",
		// The version of gVisor is left out, because saved memory has the program that can restore it.
		Fingerprint: fmt.Sprintf("gvisor-%d cpu-%s", control.Version, cpu.Fingerprint),
	}, nil
}

// moduleVersion gives the date of the gVisor that is built in.
func moduleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range info.Deps {
			if parts := strings.Split(m.Version, "-"); m.Path == "gvisor.dev/gvisor" && len(parts) == 3 && len(parts[1]) >= 8 {
				return parts[1][:8]
			}
		}
	}
	return "of this build"
}
