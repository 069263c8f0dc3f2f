package guest

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/base/termstate"
	"sbx/internal/proto/agentproto"
)

const (
	// A viewer with maxQueue bytes still to take holds the program up, as a slow terminal
	// does. After stallLimit it is passed over, as its connection may be dead.
	maxQueue   = 64 << 10
	stallLimit = 3 * time.Second
	// catchUp is how much it is shown when it comes back.
	catchUp = 16 << 10

	// redrawDelay is how long a program gets to notice a wrong size.
	redrawDelay = 150 * time.Millisecond
)

// A sharedTerminal is the terminal of a named session, which any number of viewers show.
type sharedTerminal struct {
	process *process

	mu         sync.Mutex
	scanner    termstate.Scanner
	scrollback termstate.Scrollback
	// The last viewer has the lead: the terminal has its size, and it alone is asked the program's queries.
	viewers []*viewer
	size    agentproto.WindowChange
	ended   bool
}

// A viewer's fields are guarded by its terminal's lock.
type viewer struct {
	size          agentproto.WindowChange // zero if it has none
	queue         []byte
	behind, left  bool
	filled, taken signalFlag
}

// A signalFlag wakes one waiter, now or when it comes.
type signalFlag chan struct{}

func (f signalFlag) raise() {
	select {
	case f <- struct{}{}:
	default:
	}
}

// Write takes the program's output.
func (t *sharedTerminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	t.scanner.Scan(p, t.distribute)
	viewers := slices.Clone(t.viewers)
	t.mu.Unlock()
	for _, v := range viewers {
		v.filled.raise()
	}
	for _, v := range viewers {
		t.awaitRoom(v)
	}
	return len(p), nil
}

func (t *sharedTerminal) distribute(token termstate.Token) {
	t.scrollback.Follow(token)
	query := token.IsQuery()
	for i, v := range t.viewers {
		if !v.behind && (!query || i == len(t.viewers)-1) {
			v.queue = append(v.queue, token.Bytes...)
		}
	}
	if query && len(t.viewers) == 0 {
		// This does not wait: a program that reads no input needs no answer.
		_ = control(t.process.stdin, func(fd int) error {
			_, err := unix.Write(fd, []byte(token.Answer(int(t.size.Rows))))
			return err
		})
	}
}

func (t *sharedTerminal) awaitRoom(v *viewer) {
	for stalled := false; ; {
		t.mu.Lock()
		full := len(v.queue) >= maxQueue && !v.behind && !v.left
		if full && stalled {
			v.queue, v.behind, full = append(v.queue, t.scrollback.Undo()...), true, false
		}
		t.mu.Unlock()
		if !full {
			return
		}
		select {
		case <-v.taken:
		case <-time.After(stallLimit):
			stalled = true
		}
	}
}

func (t *sharedTerminal) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	for _, v := range t.viewers {
		v.filled.raise()
	}
}

// lastWords gives the scrollback of a terminal whose program has ended, for the next of its name to begin with.
func (t *sharedTerminal) lastWords(code int) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	words := append(t.scrollback.Replay(termstate.MaxScrollback), t.scrollback.Undo()...)
	return fmt.Appendf(words, "\r\nsbx: the session ended with code %d while nobody was attached; this is a new one\r\n", code)
}

func (t *sharedTerminal) countViewers() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.viewers)
}

// join adds a viewer, which begins with the scrollback.
func (t *sharedTerminal) join(size agentproto.WindowChange) *viewer {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := &viewer{size: size, queue: t.scrollback.Replay(termstate.MaxScrollback), filled: make(signalFlag, 1), taken: make(signalFlag, 1)}
	t.viewers = append(t.viewers, v)
	if !t.fitLead() {
		t.askForRedraw()
	}
	return v
}

func (t *sharedTerminal) leave(v *viewer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.viewers, v.left = slices.DeleteFunc(t.viewers, func(other *viewer) bool { return other == v }), true
	t.fitLead()
	v.filled.raise()
	v.taken.raise()
}

// lead gives v the lead, and a new size if that is not nil.
func (t *sharedTerminal) lead(v *viewer, size *agentproto.WindowChange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if size != nil {
		v.size = *size
	}
	if at := slices.Index(t.viewers, v); at >= 0 {
		t.viewers = append(slices.Delete(t.viewers, at, at+1), v)
		t.fitLead()
	}
}

// fitLead reports whether the size changed.
func (t *sharedTerminal) fitLead() bool {
	if len(t.viewers) == 0 {
		return false
	}
	size := t.viewers[len(t.viewers)-1].size
	if size.Cols == 0 || size.Rows == 0 || size == t.size {
		return false
	}
	t.size = size
	t.process.resize(size)
	return true
}

// askForRedraw changes the size and changes it back, since many programs pass over a SIGWINCH that changes nothing.
func (t *sharedTerminal) askForRedraw() {
	if !t.scrollback.FullScreen() || t.size.Cols < 2 {
		return
	}
	t.process.resize(agentproto.WindowChange{Cols: t.size.Cols - 1, Rows: t.size.Rows})
	time.AfterFunc(redrawDelay, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.process.resize(t.size)
	})
}

// take empties v's queue. With over, nothing will follow.
func (t *sharedTerminal) take(v *viewer) (output []byte, over bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if output, v.queue = v.queue, nil; v.behind {
		output = append(output, "\r\nsbx: this terminal fell behind, so some output is left out\r\n"...)
		output, v.behind = append(output, t.scrollback.Replay(catchUp)...), false
		t.askForRedraw()
	}
	v.taken.raise()
	return output, t.ended || v.left
}

// show serves a viewer's channel until it closes. The end of its input detaches it.
// sawEnd is called if it has been given the last of the program's output.
func (s *session) show(j *job, v *viewer, requests <-chan *ssh.Request, sawEnd func()) {
	t := j.shared
	spawn(func() {
		defer t.leave(v)
		_, _ = io.Copy(keyboard{t, v}, s.channel)
	})
	spawn(func() {
		defer s.channel.Close()
		for {
			output, over := t.take(v)
			if _, err := s.channel.Write(output); err != nil {
				return
			}
			if over {
				break
			}
			<-v.filled
		}
		if j.running() {
			s.sendStatus(0)
		} else {
			sawEnd()
			s.sendStatus(j.outcome())
		}
	})
	for request := range requests {
		var size agentproto.WindowChange
		if request.Type == "window-change" && ssh.Unmarshal(request.Payload, &size) == nil {
			t.lead(v, &size)
			_ = request.Reply(true, nil)
		} else {
			_ = request.Reply(s.handle(request), nil)
		}
	}
}

// A keyboard gives the lead to the viewer that types.
type keyboard struct {
	terminal *sharedTerminal
	viewer   *viewer
}

func (k keyboard) Write(p []byte) (int, error) {
	k.terminal.lead(k.viewer, nil)
	_, _ = k.terminal.process.stdin.Write(p) // it fails once the program has ended, which the viewer is told
	return len(p), nil
}
