// Package e2e tests the sbx binary on real guests, and measures it.
package e2e

import (
	"os"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
