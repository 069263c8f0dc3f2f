package guest

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// terminalBacklog is more than a pty can hold.
const terminalBacklog = 256 << 10

// pumpOutput copies a process's output to the client and calls delivered when
// there is no more for it: at the end of the stream, or once a read deadline
// has announced the process's exit and what was written by then has been sent.
// It reads to the end whatever becomes of the client, so that no process is
// blocked or gets SIGPIPE.
func pumpOutput(to io.Writer, from *os.File, onTerminal bool, delivered func()) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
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
