package diskfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/waiter"
)

// fifoOpens is held by whoever opens a FIFO, except while it waits for the other end.
//
// An open that a capture or a signal interrupts gives up its end. gVisor does
// that even if the other end has just counted on it, which then meets EPIPE or
// an empty stream. With this lock, an open either sees the other end or leaves unseen.
var fifoOpens sync.Mutex

// A fifoWait is the context of an open that holds [fifoOpens].
type fifoWait struct {
	context.Context
	interrupted bool
}

// BlockOn reports an interrupt only at the next call, so that the caller first looks for the other end again.
func (w *fifoWait) BlockOn(on waiter.Waitable, mask waiter.EventMask) bool {
	if w.interrupted {
		return false
	}
	// This comes before the unlock, since the other end may come and go at once.
	entry, arrived := waiter.NewChannelEntry(mask)
	_ = on.EventRegister(&entry) // It cannot fail for a pipe.
	defer on.EventUnregister(&entry)
	fifoOpens.Unlock()
	defer fifoOpens.Lock()
	w.interrupted = w.Block(arrived) != nil
	return true
}
