package drivers

import (
	"strings"

	"sbx/internal/problem"
)

// The demands that a user can make. An empty one is [AnyIsolation].
const (
	AnyIsolation = "any"
	VMIsolation  = "vm"
)

const emulated = "emulated-microvm"

// CheckDemand refuses a misspelt demand, which must not pass for no demand.
func CheckDemand(demand string) error {
	if demand != "" && demand != AnyIsolation && demand != VMIsolation {
		return problem.New(problem.Invalid, "there is no isolation named %q", demand).Next("choose %s or %s", AnyIsolation, VMIsolation)
	}
	return nil
}

// CheckIsolation says whether a driver's isolation meets a demand.
func CheckIsolation(demand, isolation string) error {
	if demand == VMIsolation && !strings.HasSuffix(isolation, "microvm") {
		return problem.New(problem.Conflict, "the isolation setting demands a virtual machine, and %s is not one", isolation).
			Next("use --driver qemu, or allow it with --isolation %s", AnyIsolation)
	}
	return nil
}
