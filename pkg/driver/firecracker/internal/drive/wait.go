package drive

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/internal/store"
)

const retryEvery = 250 * time.Millisecond

// A Waiter has writes wait while the host's disk is full. An I/O error would cost the guest its file system.
type Waiter struct {
	Console io.Writer
	// Killed says that the writer is to die, which it cannot before its write returns.
	Killed  func() bool
	waiting atomic.Int32
}

// Wrap gives f with writes that wait.
func (w *Waiter) Wrap(f fusedir.File) fusedir.File { return patient{f, w} }

// Waiting reports whether a write waits now.
func (w *Waiter) Waiting() bool { return w.waiting.Load() > 0 }

type patient struct {
	fusedir.File
	*Waiter
}

func (p patient) Write(b []byte, offset int64) error {
	return p.retry(func() error { return p.File.Write(b, offset) })
}

func (p patient) Sync() error { return p.retry(p.File.Sync) }

func (w *Waiter) retry(call func() error) error {
	for tries := 0; ; tries++ {
		err := call()
		if !store.NeedsRoom(err) || w.Killed() {
			return err
		}
		switch tries {
		case 0:
			w.waiting.Add(1)
			defer w.waiting.Add(-1)
		case 1: // The store may have had blocks of its own to free.
			fmt.Fprintln(w.Console, "sbx: the host's disk is full; the guest waits until there is room")
		}
		time.Sleep(retryEvery)
	}
}
