// Package isolation holds what a user can demand of a driver.
package isolation

import (
	"strings"

	"sbx/internal/base/problem"
)

// The demands that a user can make. An empty one is [Any].
const (
	Any = "any"
	VM  = "vm"
)

// CheckDemand refuses a misspelt demand, which must not pass for no demand.
func CheckDemand(demand string) error {
	if demand != "" && demand != Any && demand != VM {
		return problem.New(problem.Invalid, "there is no isolation named %q", demand).Next("choose %s or %s", Any, VM)
	}
	return nil
}

// Check says whether a driver's isolation meets a demand.
func Check(demand, isolation string) error {
	if demand == VM && !strings.HasSuffix(isolation, "microvm") {
		return problem.New(problem.Conflict, "the isolation setting demands a virtual machine, and %s is not one", isolation).
			Next("use --driver qemu, or allow it with --isolation %s", Any)
	}
	return nil
}
