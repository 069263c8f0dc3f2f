package guest

import (
	"runtime/debug"
	"sync"
)

// activity turns the garbage collector off while no channel is open. Otherwise
// Go collects every two minutes, which wakes an idle guest and dirties pages
// that it shares with its forks.
type activity struct {
	mu   sync.Mutex
	open int
}

func (a *activity) begin() (end func()) {
	a.add(1)
	return func() { a.add(-1) }
}

func (a *activity) add(n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == 0 {
		debug.SetGCPercent(100)
	}
	if a.open += n; a.open == 0 {
		debug.SetGCPercent(-1)
	}
}
