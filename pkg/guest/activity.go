package guest

import (
	"runtime"
	"runtime/debug"
	"sync"
)

// activity turns the garbage collector off while no channel is open. Otherwise
// Go collects every two minutes, which wakes an idle guest and dirties pages
// that it shares with its forks.
type activity struct {
	mu   sync.Mutex
	open int
	// garbage estimates what keeping the output of jobs has left since the last collection.
	garbage int
}

const (
	maxGarbage = 4 << 20
	// writeGarbage is what one write leaves besides its bytes.
	writeGarbage = 256
)

// Write is given a copy of the output of jobs. They run with no channel open,
// so without this the heap would grow by all that they ever print.
func (a *activity) Write(p []byte) (int, error) {
	a.mu.Lock()
	if a.open == 0 {
		a.garbage += len(p) + writeGarbage
	}
	due := a.garbage >= maxGarbage
	if due {
		a.garbage = 0
	}
	a.mu.Unlock()
	if due {
		runtime.GC()
	}
	return len(p), nil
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
