package rig

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/creack/pty"
)

// A Terminal is a command on a real pty, of 80 columns and 24 rows.
type Terminal struct {
	h   *Host
	cmd *exec.Cmd
	pty *os.File

	mu     sync.Mutex
	unread string
}

// Terminal starts a command on a new terminal.
func (h *Host) Terminal(cmd *exec.Cmd) *Terminal {
	h.T.Helper()
	f, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 80, Rows: 24})
	Must(h.T, err)
	t := &Terminal{h: h, cmd: cmd, pty: f}
	go io.Copy(t, f) //nolint:errcheck // a pty ends with EIO
	h.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		f.Close()
		if t.mu.Lock(); h.T.Failed() {
			h.T.Logf("unread on the terminal: %q", tail(t.unread))
		}
		t.mu.Unlock()
	})
	return t
}

// Write takes what the command prints.
func (t *Terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unread += string(p)
	return len(p), nil
}

// Type sends keys.
func (t *Terminal) Type(keys string) {
	_, err := t.pty.WriteString(keys)
	Must(t.h.T, err)
}

// Await reads up to and including text. Typed keys are echoed, so text should not be among them.
func (t *Terminal) Await(text string) {
	t.h.T.Helper()
	t.await(text, time.Minute)
}

// AwaitSlow is Await for real work in a guest that may be emulated.
func (t *Terminal) AwaitSlow(text string) {
	t.h.T.Helper()
	t.await(text, commandLimit)
}

func (t *Terminal) await(text string, limit time.Duration) {
	t.h.T.Helper()
	t.h.within(limit, "the terminal shows "+text, func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		_, after, found := strings.Cut(t.unread, text)
		if found {
			t.unread = after
		}
		return found
	})
}

// Resize changes the terminal's size.
func (t *Terminal) Resize(cols, rows uint16) {
	Must(t.h.T, pty.Setsize(t.pty, &pty.Winsize{Cols: cols, Rows: rows}))
}

// Wait gives the command's exit code.
func (t *Terminal) Wait() int {
	_ = t.cmd.Wait() // the code says it
	return t.cmd.ProcessState.ExitCode()
}
