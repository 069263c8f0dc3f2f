package meter

import (
	"errors"
	"maps"
	"sync"
	"time"

	"sbx/internal/state/layout"
)

const (
	// A run is stamped each hundredth of its age, with the time halfway to the next stamp.
	// A kill therefore leaves it right to half a percent, at the cost of some 700 writes in its first ten minutes.
	shortestBeat = 10 * time.Millisecond
	longestBeat  = 5 * time.Second

	// Stamps are synced each half percent of the age, which bounds what a power cut takes.
	shortestSync = time.Second
	longestSync  = time.Minute

	shortestLook = 250 * time.Millisecond
)

// A Run reports one guest, from its start until [Run.End] or the death of the process.
type Run struct {
	log *Log
	// dir is empty for a guest that is no workspace, and so holds nothing.
	dir    layout.Workspace
	failed func(error)
	ended  chan struct{}

	mu     sync.Mutex
	guest  Guest
	held   Holding
	sent   int64
	began  time.Time
	beatAt time.Time
	over   bool
	broken bool
}

// Begin starts the reports. failed is told when they can no longer be written; they are tried again all the same.
func Begin(home layout.Home, g Guest, dir layout.Workspace, failed func(error)) *Run {
	now := time.Now()
	r := &Run{log: NewLog(home), dir: dir, failed: failed, ended: make(chan struct{}), guest: g, began: now, beatAt: now}
	r.mu.Lock()
	// The files are written aside, so that the start does not wait for them.
	go func() {
		r.check(r.log.run(now, g))
		r.mu.Unlock()
		go r.keepSynced()
		r.keepBeating()
	}()
	return r
}

func (r *Run) interval(now time.Time) time.Duration {
	return min(max(now.Sub(r.began)/100, shortestBeat), longestBeat)
}

func (r *Run) keepBeating() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for lookedAt := (time.Time{}); ; timer.Reset(r.interval(time.Now())) {
		select {
		case <-r.ended:
			return
		case <-timer.C:
		}
		r.Sent(0)
		if time.Since(lookedAt) >= shortestLook {
			lookedAt = time.Now()
			r.Look()
		}
	}
}

func (r *Run) keepSynced() {
	for {
		select {
		case <-r.ended:
			return
		case <-time.After(min(max(time.Since(r.began)/200, shortestSync), longestSync)):
			_ = r.log.Sync() // a disk that fails this fails the writes too
		}
	}
}

// Sent reports how many bytes the guest has sent in all. A total that is no higher than an earlier one says nothing.
func (r *Run) Sent(total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.over {
		return
	}
	now := r.now()
	more := max(total-r.sent, 0)
	r.sent += more
	r.check(r.log.beat(now, more, r.interval(now)/2))
}

// now leaves a gap in the run if the clock has been set, or the host has slept, since it was last called.
func (r *Run) now() time.Time {
	now := time.Now()
	awake := r.beatAt.Round(0).Add(now.Sub(r.beatAt))
	if now.Round(0).Sub(awake).Abs() > 100*time.Millisecond && !r.over {
		r.check(errors.Join(r.log.run(awake, Guest{}), r.log.run(now, r.guest)))
	}
	r.beatAt = now
	return now
}

// Look reports the workspace's labels and files, if they have changed.
func (r *Run) Look() {
	if r.dir == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := MeasureWorkspace(r.dir)
	// A directory that has been moved away is the daemon's to report.
	if len(h.Files) == 0 || h.Same(r.held) {
		return
	}
	r.held = h
	now := r.now()
	if !r.over && !maps.Equal(h.Labels, r.guest.Labels) {
		r.guest.Labels = h.Labels
		r.check(r.log.run(now, r.guest))
	}
	r.check(r.log.Hold(now, h))
}

// End reports that the guest no longer runs.
func (r *Run) End() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.over {
		r.check(r.log.run(r.now(), Guest{}))
		r.over = true
		close(r.ended)
	}
}

// Close reports the files that the guest leaves.
func (r *Run) Close() {
	r.End()
	r.Look()
	r.log.Close()
}

func (r *Run) check(err error) {
	if err != nil && !r.broken {
		r.failed(err)
	}
	r.broken = err != nil
}
