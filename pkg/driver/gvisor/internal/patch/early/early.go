// Package early cancels the one initializer of gVisor's that is slow.
//
// That of hostmm registers for expedited memory barriers, which makes the host
// wait for an RCU grace period: 10 ms or more at each start of sbx, in every
// role. Only gVisor's KVM platform uses those barriers.
//
// Go initializes first, among the packages whose imports are done, the one
// whose path sorts first. This one imports nothing and sorts before "syscall",
// which hostmm imports.
package early

import _ "unsafe" // for go:linkname

// hostmmInit is the start of the runtime's record of that package's initializers.
//
//go:linkname hostmmInit gvisor.dev/gvisor/pkg/sentry/hostmm..inittask
var hostmmInit struct{ state, functions uint32 }

func init() {
	const done = 2
	hostmmInit.state = done
}
