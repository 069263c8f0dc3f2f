package e2e

import (
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// A library that allocates as it initialises slows every command, and most of all once that sets the collector off.
func TestAStartCollectsNoGarbage(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "GODEBUG=gctrace=1")
	collects := func(h *rig.Host) bool { return strings.Contains(h.Try("version").Stderr, "gc 1 @") }
	rig.Equal(t, "a start collects", collects(h.With("GOGC=")), false)
	rig.Equal(t, "a start collects when the user asks for that", collects(h.With("GOGC=10")), true)
}
