// Package alarms calls a function for each name whose time has come by the wall clock.
package alarms

import (
	"context"
	"sync"
	"time"

	"sbx/internal/state/timers"
)

// Retry is how long after a failure an alarm rings again.
const Retry = time.Minute

// A Set has at most one alarm for each name. It is only a reminder: whoever it
// calls checks the stored deadline.
type Set struct {
	now     func() time.Time
	changed chan struct{}

	mu      sync.Mutex
	times   map[string]time.Time
	ringing map[string]bool
}

func New(now func() time.Time) *Set {
	return &Set{now: now, changed: make(chan struct{}, 1), times: map[string]time.Time{}, ringing: map[string]bool{}}
}

// Put replaces the alarm of name. The zero time removes it.
func (s *Set) Put(name string, at time.Time) {
	s.update(func() {
		if delete(s.times, name); !at.IsZero() {
			s.times[name] = at.Round(0)
		}
	})
}

// Add is Put, but keeps an alarm that rings sooner. It is for callers whose knowledge may be stale.
func (s *Set) Add(name string, at time.Time) {
	s.update(func() {
		if set, ok := s.times[name]; !at.IsZero() && (!ok || at.Before(set)) {
			s.times[name] = at.Round(0)
		}
	})
}

func (s *Set) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Run rings each alarm in a goroutine of its own, until ctx ends and those have returned.
func (s *Set) Run(ctx context.Context, ring func(ctx context.Context, name string) error) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		due, next := s.take()
		for _, name := range due {
			calls.Go(func() {
				if ring(ctx, name) != nil {
					s.Add(name, s.now().Add(Retry))
				}
				s.update(func() { delete(s.ringing, name) })
			})
		}
		select {
		case <-ctx.Done():
		case <-s.changed:
		case <-next:
		}
	}
}

// take removes the alarms that are due. With none left, next is nil.
func (s *Set) take() (due []string, next <-chan time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, sleep := s.now(), timers.Heartbeat
	for name, at := range s.times {
		if at.After(now) {
			sleep = min(sleep, at.Sub(now))
		} else if !s.ringing[name] {
			due, s.ringing[name] = append(due, name), true
			delete(s.times, name)
		}
	}
	if len(s.times) > 0 {
		next = time.After(sleep)
	}
	return due, next
}
