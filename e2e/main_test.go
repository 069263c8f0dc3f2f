// Package e2e tests the sbx binary on real guests, and measures it.
package e2e

import (
	"os"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/driver/firecracker"
)

func TestMain(m *testing.M) {
	// The benchmarks run that driver in this process, and it starts its jail from it.
	if len(os.Args) > 1 && os.Args[1] == firecracker.Role {
		os.Exit(firecracker.Main(os.Args[2:]))
	}
	os.Exit(rig.Main(m))
}
