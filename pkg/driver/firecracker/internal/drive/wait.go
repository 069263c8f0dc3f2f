package drive

import (
	"fmt"
	"io"
	"time"

	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/internal/store"
)

const retryEvery = 250 * time.Millisecond

// Waiting gives a file whose writes wait while the host's disk is full, until ended is closed.
// An I/O error would cost the guest its file system.
func Waiting(f fusedir.File, ended <-chan struct{}, console io.Writer) fusedir.File {
	return waiting{f, ended, console}
}

type waiting struct {
	fusedir.File
	ended   <-chan struct{}
	console io.Writer
}

func (w waiting) Write(b []byte, offset int64) error {
	return w.retry(func() error { return w.File.Write(b, offset) })
}

func (w waiting) Sync() error { return w.retry(w.File.Sync) }

func (w waiting) retry(call func() error) error {
	for tries := 0; ; tries++ {
		err := call()
		if !store.NeedsRoom(err) {
			return err
		}
		if tries == 1 { // The store may have had blocks of its own to free.
			fmt.Fprintln(w.console, "sbx: the host's disk is full; the guest waits until there is room")
		}
		select {
		case <-w.ended:
			return err
		case <-time.After(retryEvery):
		}
	}
}
