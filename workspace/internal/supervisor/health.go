package supervisor

import (
	"os"
	"sync"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// stillLimit is how long a runtime that owes an answer may show no sign of work.
	stillLimit = 15 * time.Second
	// barrenLimit is how long it may be busy and move no data. It gets a second more for
	// each slowestDisk that it has moved, since a flush of those shows in no counter.
	barrenLimit = 10 * time.Minute
	slowestDisk = units.MiB
)

// health tells a runtime that hangs from one that is slow.
type health struct {
	mu      sync.Mutex
	runtime host.Process
	// owed is nil unless a call of the driver is under way.
	owed *watch
}

// A sample is the work of the runtime and of the supervisor, which does part of a capture.
type sample struct {
	at           time.Time
	runtime, own host.Work
}

func (s sample) bytes() int64 { return s.runtime.Bytes + s.own.Bytes }

// A watch follows one call.
type watch struct {
	first, last sample
	// stirred and moved are the last samples that showed work, and data.
	stirred, moved sample
}

// hungFor takes the next sample, and gives 0 for a call that is getting on.
func (w *watch) hungFor(now sample) time.Duration {
	before := w.last
	if w.last = now; before.at.IsZero() {
		w.first, w.moved = now, now
	}
	// The supervisor's own looking takes a little time and reads a little.
	if now.runtime.Runnable || now.runtime.InDisk || now.own.InDisk || now.runtime.CPU > before.runtime.CPU ||
		now.own.CPU-before.own.CPU > 20*time.Millisecond ||
		now.at.Sub(before.at) > 5*supervisorapi.HealthStep { // nobody saw what it did meanwhile
		w.stirred = now
	}
	if now.bytes()-before.bytes() > 256*units.KiB {
		w.stirred, w.moved = now, now
	}
	flush := time.Duration((w.moved.bytes()-w.first.bytes())/slowestDisk) * time.Second
	if still := now.at.Sub(w.stirred.at); still > timeouts.Scale(stillLimit) {
		return still
	}
	if barren := now.at.Sub(w.moved.at); barren > timeouts.Scale(barrenLimit)+flush {
		return barren
	}
	return 0
}

// await makes a call of the driver. Those cannot be abandoned, so one that hangs is only reported.
func (h *health) await(call func() error) error {
	h.owe(new(watch))
	defer h.owe(nil)
	return call()
}

func (h *health) owe(w *watch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.owed = w
}

func (h *health) started(runtime host.Process) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runtime = runtime
}

// process is 0 until the runtime has started.
func (h *health) process() host.Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.runtime
}

func (h *health) hungFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.owed == nil {
		return 0
	}
	return h.owed.hungFor(sample{time.Now(), h.runtime.Work(), host.Process(os.Getpid()).Work()})
}

// checkHealth gives a [supervisorapi.ErrStuck] if there is no use in waiting for the runtime.
func (s *supervisor) checkHealth() error {
	runtime := s.health.process()
	if runtime.Stopped() {
		return supervisorapi.Stuck(problem.New(problem.Unavailable, "the runtime of %s, process %d, is stopped by a signal or a debugger", s.Name, runtime).
			Next("`kill -CONT %d` lets it go on, with nothing lost", runtime))
	}
	if hung := s.health.hungFor(); hung > 0 {
		return supervisorapi.Stuck(problem.New(problem.Unavailable, "the runtime of %s, process %d, has made no progress for %s", s.Name, runtime, hung.Round(time.Second)).
			Next("look in dmesg for a failing disk, and try again; or `sbx stop %[1]s` ends it, and `sbx start %[1]s` then boots from the disk", s.Name))
	}
	return nil
}
