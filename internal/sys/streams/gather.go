package streams

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Gatherer joins the writes of a transfer into large ones. A small write after a quiet spell goes at once.
type Gatherer struct {
	to io.Writer
	// busy has the next write held back, however small.
	busy atomic.Bool

	mu      sync.Mutex
	held    []byte
	pending bool // a timer will flush
	err     error
}

// Gather gives a writer that must be closed, and that also writes to w from a goroutine of its own until then.
func Gather(w io.Writer) *Gatherer { return &Gatherer{to: w} }

func (g *Gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.err != nil:
		return 0, g.err
	case !g.pending && len(p) < packet && !g.busy.Swap(false):
		return g.to.Write(p)
	case !g.pending:
		g.pending = true
		time.AfterFunc(delay, func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.pending = false
			g.flush()
		})
	}
	if g.held = append(g.held, p...); len(g.held) >= Size {
		g.flush()
	}
	return len(p), g.err
}

func (g *Gatherer) flush() {
	if len(g.held) > 0 && g.err == nil {
		_, g.err = g.to.Write(g.held)
	}
	g.held = g.held[:0]
}

// Close writes what is held back, however long that takes, and gives the first failure. It leaves the other writer open.
func (g *Gatherer) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flush()
	err := g.err
	g.err = net.ErrClosed
	return err
}
