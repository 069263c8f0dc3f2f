// Package drivers lists the drivers of this build and chooses among them.
package drivers

import (
	"context"
	"fmt"
	"strings"

	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/pkg/driver"
	"sbx/pkg/driver/qemu"
)

// Auto is the name that leaves the choice to sbx.
const Auto = "auto"

// Named is a driver with its name.
type Named struct {
	Name string
	driver.Driver
}

// A Set is the drivers, the most preferred first.
type Set []Named

// New lists the drivers of a state directory.
func New(layout.Home, layout.Cache) Set {
	return Set{
		{"qemu", qemu.New()},
	}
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

// A Choice is a driver that works here.
type Choice struct {
	Named
	Runtime driver.Runtime
}

// Choose probes the named driver, or for [Auto] finds the best that works.
// A driver asked for by name is used or refused, never swapped.
func (s Set) Choose(ctx context.Context, name string) (Choice, error) {
	if name != Auto && name != "" {
		d, err := s.Get(name)
		if err != nil {
			return Choice{}, err
		}
		runtime, err := d.Probe(ctx)
		return Choice{d, runtime}, err
	}
	var last error
	for _, d := range s {
		runtime, err := d.Probe(ctx)
		if err == nil {
			return Choice{d, runtime}, nil
		}
		last = err
	}
	return Choice{}, fmt.Errorf("no driver works on this host: %w", last)
}
