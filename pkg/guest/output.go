package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/streams"
)

// terminalBacklog is more than a pty can hold.
const terminalBacklog = 256 << 10

const (
	stdioBuffer = 4 << 10
	gatherTime  = time.Millisecond
)

// pump runs [pumpOutput] on each stream. With untilExit, as on a terminal, nothing
// is delivered that the process's children write after it has gone.
func (p *process) pump(stdout, stderr io.Writer, untilExit bool) (delivering, draining *sync.WaitGroup) {
	outputs := map[*os.File]io.Writer{p.stdout: stdout}
	if !p.onTerminal {
		outputs[p.stderr] = stderr
	}
	delivering, draining = new(sync.WaitGroup), new(sync.WaitGroup)
	for from, to := range outputs {
		delivering.Add(1)
		draining.Add(1)
		spawn(func() {
			defer draining.Done()
			pumpOutput(to, from, p.onTerminal, delivering.Done)
		})
	}
	spawn(func() {
		<-p.exited
		if p.onTerminal || untilExit {
			for from := range outputs {
				_ = from.SetReadDeadline(time.Now())
			}
		}
	})
	return delivering, draining
}

// pumpOutput copies a process's output to the client and calls delivered when
// there is no more for it: at the end of the stream, or once a read deadline
// has announced the process's exit and what was written by then has been sent.
// It reads to the end whatever becomes of the client, so that no process is
// blocked or gets SIGPIPE.
func pumpOutput(to io.Writer, from *os.File, onTerminal bool, delivered func()) {
	buffer, pipe := make([]byte, 32<<10), streams.NewPipe(from)
	for {
		n, err := pipe.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				to = io.Discard
			}
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			flush(to, from, onTerminal, buffer)
		}
		if err != nil {
			break
		}
		// Most programs write a few KiB at a time, and would wake the agent for each.
		if pipe.Busy() && !onTerminal && n >= stdioBuffer && n < streams.Size/4 {
			time.Sleep(gatherTime)
		}
		if pipe.Busy() && !onTerminal && len(buffer) < streams.Size {
			buffer = make([]byte, streams.Size)
		}
	}
	delivered()
	for {
		_, err := from.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = from.SetReadDeadline(time.Time{})
		}
		if err != nil {
			return
		}
	}
}

// flush sends what the stream holds now. It is bounded, because a background
// process may refill the stream for ever.
func flush(to io.Writer, from *os.File, onTerminal bool, buffer []byte) {
	left := terminalBacklog
	if !onTerminal {
		_ = control(from, func(fd int) error {
			held, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
			if err == nil {
				left = int(held)
			}
			return err
		})
	}
	for left > 0 {
		var n int
		err := control(from, func(fd int) (err error) {
			n, err = unix.Read(fd, buffer[:min(left, len(buffer))])
			return err
		})
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
		left -= n
	}
}
