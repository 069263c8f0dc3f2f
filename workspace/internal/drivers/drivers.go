// Package drivers lists the drivers of this build and chooses among them.
package drivers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker"
	"sbx/pkg/driver/gvisor"
	"sbx/pkg/driver/qemu"
)

// Auto is the name that leaves the choice to sbx.
const Auto = "auto"

const emulated = "emulated-microvm"

// Named is a driver with its name.
type Named struct {
	Name string
	driver.Driver
	// failure is the file of [Choice.NoteFailure].
	failure string
}

// Name names a driver of a state directory.
func Name(home layout.Home, name string, d driver.Driver) Named {
	return Named{name, d, home.DriverFailure(name)}
}

// A Set is the drivers, the most preferred first. Emulation comes after them all.
type Set []Named

// New lists the drivers of a state directory.
func New(home layout.Home, cache layout.Cache) Set {
	return Set{Name(home, "firecracker", firecracker.New(home, cache)), Name(home, "qemu", qemu.New()), Name(home, "gvisor", gvisor.New(home, cache))}
}

// Get finds a driver by name.
func (s Set) Get(name string) (Named, error) {
	names := []string{Auto}
	for _, d := range s {
		if d.Name == name {
			return d, nil
		}
		names = append(names, d.Name)
	}
	return Named{}, problem.New(problem.Invalid, "there is no driver named %q", name).Next("choose from: %s", strings.Join(names, ", "))
}

// Lookup is Get for a store of machines.
func (s Set) Lookup(name string) (driver.Driver, error) {
	d, err := s.Get(name)
	return d.Driver, err
}

// CheckVolume has it read by the driver whose form it has.
func (s Set) CheckVolume(ctx context.Context, kind, dir string) (err error) {
	for _, d := range s {
		if d.VolumeKind() == kind {
			if err = d.CheckDisk(ctx, dir); !errors.Is(err, driver.ErrOtherDriver) {
				break
			}
		}
	}
	return err
}

// Prune deletes what the drivers keep and can make again.
func (s Set) Prune(ctx context.Context) (err error) {
	for _, d := range s {
		if p, ok := d.Driver.(driver.Pruner); ok {
			err = errors.Join(err, p.Prune(ctx))
		}
	}
	return err
}

// A Choice is a driver that works here.
type Choice struct {
	Named
	Runtime driver.Runtime
	// Drawbacks say why [Auto] found nothing better.
	Drawbacks []Drawback
}

// Choose probes the named driver, or for [Auto] finds the best that works.
// A driver asked for by name is used or refused, never swapped.
func (s Set) Choose(ctx context.Context, name string) (Choice, error) {
	return s.ChooseWithin(ctx, name, isolation.Any)
}

// ChooseWithin is Choose among the drivers that meet a demand for isolation.
func (s Set) ChooseWithin(ctx context.Context, name, demand string) (Choice, error) {
	return s.choose(ctx, name, func(d Named) (Choice, error) { return probe(ctx, d, demand) }, demand)
}

// Ready is ChooseWithin for a new workspace. It also downloads the runtime if
// need be, so that [Auto] passes over a driver whose download fails.
func (s Set) Ready(ctx context.Context, name, demand string) (Choice, error) {
	return s.choose(ctx, name, func(d Named) (Choice, error) {
		choice, err := probe(ctx, d, demand)
		if f, ok := d.Driver.(driver.Fetcher); ok && err == nil {
			err = f.Fetch(ctx)
		}
		return choice, err
	}, demand)
}

// ForVolumes is Ready for the best driver that can use volumes of a kind.
func (s Set) ForVolumes(ctx context.Context, kind, demand string) (Choice, error) {
	able := slices.DeleteFunc(slices.Clone(s), func(d Named) bool { return d.VolumeKind() != kind })
	if len(able) == 1 {
		return able.Ready(ctx, able[0].Name, demand)
	}
	return able.Ready(ctx, Auto, demand)
}

func probe(ctx context.Context, d Named, demand string) (Choice, error) {
	runtime, err := d.Probe(ctx)
	if err == nil {
		err = isolation.Check(demand, runtime.Isolation)
	}
	return Choice{Named: d, Runtime: runtime}, err
}

func (s Set) choose(ctx context.Context, name string, try func(Named) (Choice, error), demand string) (Choice, error) {
	if name != Auto && name != "" {
		d, err := s.Get(name)
		if err != nil {
			return Choice{}, err
		}
		return try(d)
	}
	var slow *Choice
	var last error
	var drawbacks []Drawback
	for i, d := range s {
		choice, err := try(d)
		if ctx.Err() != nil {
			return Choice{}, context.Cause(ctx)
		}
		failed := err == nil && choice.KnownFailure() != nil
		if failed {
			err = choice.KnownFailure()
		}
		if (i == 0 || failed) && err != nil && demand != isolation.GVisor {
			drawbacks = append(drawbacks, Drawback{"passing over " + d.Name, err})
		}
		switch {
		case err == nil && choice.Runtime.Isolation != emulated:
			choice.Drawbacks = drawbacks
			return choice, nil
		case err == nil:
			slow = &choice
		case last == nil || !problem.Is(err, problem.Conflict):
			last = err
		}
	}
	if slow == nil {
		return Choice{}, fmt.Errorf("no driver works on this host: %w", last)
	}
	if !isolation.IsVM(demand) && last != nil {
		drawbacks = append(drawbacks, Drawback{"using emulation, which is many times slower", last})
	}
	slow.Drawbacks = drawbacks
	return *slow, nil
}
