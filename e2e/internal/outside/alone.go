package outside

import (
	"os"
	"testing"

	"sbx/e2e/internal/rig"
)

// Alone runs the calling test or benchmark again in a network namespace that has only loopback, where it gives
// true. In the first run it builds the templates, gives false when the second is over, and the caller returns.
func Alone(t testing.TB, templates ...string) bool {
	if os.Getenv(inside) == "" {
		runInside(t, templates...)
		return false
	}
	rig.Must(t, configure("lo"))
	return true
}
