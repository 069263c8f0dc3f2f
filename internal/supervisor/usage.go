package supervisor

import (
	"context"
	"sync"
	"time"

	"sbx/internal/layout"
)

const (
	opTimers = "timers"
	opWatch  = "watch"

	// WatchLease is how long one call of [Watch] lasts.
	WatchLease = 10 * time.Second
	nudgeLimit = time.Second
)

// TimersChanged tells a supervisor to read its timers now. One that misses this does so within seconds.
func TimersChanged(ctx context.Context, dir layout.Workspace) { _ = nudge(ctx, dir, opTimers) }

// Watch asks a supervisor to measure its guest often. That is not a use of the workspace.
func Watch(ctx context.Context, dir layout.Workspace) error { return nudge(ctx, dir, opWatch) }

func nudge(ctx context.Context, dir layout.Workspace, op string) error {
	ctx, cancel := context.WithTimeout(ctx, nudgeLimit)
	defer cancel()
	return do(ctx, dir, request{Op: op})
}

// usage is what the supervisor's clients tell its timers.
type usage struct {
	changed chan struct{}

	mu    sync.Mutex
	state usageState
}

type usageState struct {
	sessions  int
	usedAt    time.Time
	watchedAt time.Time
}

func newUsage() *usage { return &usage{changed: make(chan struct{}, 1)} }

func (u *usage) update(change func(*usageState)) {
	u.mu.Lock()
	change(&u.state)
	u.mu.Unlock()
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

func (u *usage) read() usageState {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.state
}

func (u *usage) add(sessions int) {
	u.update(func(s *usageState) { s.sessions, s.usedAt = s.sessions+sessions, time.Now() })
}

// touch starts the idle period afresh.
func (u *usage) touch() { u.add(0) }

// enter keeps the workspace awake until leave is called.
func (u *usage) enter() (leave func()) {
	u.add(1)
	return func() { u.add(-1) }
}

// nudged serves [TimersChanged] and [Watch].
func (u *usage) nudged(op string) {
	u.update(func(s *usageState) {
		if op == opWatch {
			s.watchedAt = time.Now()
		}
	})
}
