// Package isolation holds what a user can demand of a driver.
package isolation

import (
	"sbx/internal/base/problem"
)

// The demands that a user can make. An empty one is [Any].
const (
	Any    = "any"
	VM     = "vm"
	GVisor = "gvisor"
)

// IsVM says whether a demand, or a driver's isolation, is a virtual machine. The
// two kinds that `sbx ls` prints are as good as each other for a demand.
func IsVM(name string) bool { return name == VM || name == "microvm" || name == "emulated-microvm" }

// CheckDemand refuses a misspelt demand, which must not pass for no demand.
func CheckDemand(demand string) error {
	if demand != "" && demand != Any && demand != GVisor && !IsVM(demand) {
		return problem.New(problem.Invalid, "there is no isolation named %q", demand).Next("choose %s or %s (also spelt microvm), or %s", Any, VM, GVisor)
	}
	return nil
}

// Check says whether a driver's isolation meets a demand.
func Check(demand, isolation string) error {
	switch {
	case IsVM(demand) && !IsVM(isolation):
		return problem.New(problem.Conflict, "the isolation setting demands a virtual machine, and %s is not one", isolation).
			Next("use --driver qemu, or allow it with --isolation %s", Any)
	case demand == GVisor && isolation != GVisor:
		return problem.New(problem.Conflict, "the isolation setting demands gvisor, and this driver gives %s", isolation).
			Next("use --driver gvisor, or allow it with --isolation %s", Any)
	}
	return nil
}
