// Package patch reaches into the pinned version of gVisor in the two places
// where it costs too much as it is: at the start of a program, and when a guest
// is idle. The tests fail if a new version moves what this depends on.
package patch

import (
	_ "unsafe" // for go:linkname

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	_ "gvisor.dev/gvisor/pkg/sentry/hostmm" // has the variable below

	_ "sbx/pkg/driver/gvisor/internal/patch/early" // cancels hostmm's initializer
)

//go:linkname haveGlobalBarrier gvisor.dev/gvisor/pkg/sentry/hostmm.haveMembarrierGlobal
var haveGlobalBarrier bool

// findBarriers does the part of hostmm's initializer that a guest's membarrier(2) needs.
func findBarriers() {
	offered, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, linux.MEMBARRIER_CMD_QUERY, 0, 0)
	haveGlobalBarrier = errno == 0 && offered&linux.MEMBARRIER_CMD_GLOBAL != 0
}
