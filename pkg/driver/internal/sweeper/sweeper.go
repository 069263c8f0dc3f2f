// Package sweeper runs a driver's search for disk space to give back, in the
// background of a running guest and never during a capture.
package sweeper

import (
	"context"
	"sync"
	"time"
)

const (
	// every is how soon the removal of a fork or a snapshot is noticed. Nothing announces the loss of a link.
	every = 3 * time.Second
	// restFactor times as long as a sweep took must pass before the next.
	restFactor = 50
	maxRest    = 5 * time.Minute
)

// A Sweeper repeats a sweep from Start until Stop.
type Sweeper struct {
	sweep func(context.Context) error

	mu   sync.Mutex
	stop func()
	// next outlasts a Stop, so that frequent captures neither starve the sweep nor repeat it.
	next time.Time
}

// New takes a sweep that may fail or be canceled at any point, and is then simply run again.
func New(sweep func(context.Context) error) *Sweeper {
	return &Sweeper{sweep: sweep, next: time.Now().Add(every)}
}

// Start does nothing if it is started.
func (s *Sweeper) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stop != nil || s.sweep == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.stop = func() {
		cancel()
		<-done
	}
	go s.run(ctx, s.sweep, done)
}

func (s *Sweeper) run(ctx context.Context, sweep func(context.Context) error, done chan<- struct{}) {
	defer close(done)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(s.next)):
		}
		began := time.Now()
		_ = sweep(ctx) // The space stays in use, and damage is reported by whoever needs the data.
		if ctx.Err() == nil {
			s.next = time.Now().Add(min(max(every, restFactor*time.Since(began)), maxRest))
		}
	}
}

// Stop returns once no sweep is under way.
func (s *Sweeper) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.halt()
}

// Close is Stop for good. The sweeper may be nil.
func (s *Sweeper) Close() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.halt()
	s.sweep = nil
}

func (s *Sweeper) halt() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}
