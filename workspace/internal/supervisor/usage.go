package supervisor

import (
	"sync"
	"time"

	"sbx/workspace/internal/supervisorapi"
)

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

// nudged serves the requests to read the timers and to measure.
func (u *usage) nudged(op string) {
	u.update(func(s *usageState) {
		if op == supervisorapi.OpWatch {
			s.watchedAt = time.Now()
		}
	})
}
