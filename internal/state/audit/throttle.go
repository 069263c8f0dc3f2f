package audit

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"sbx/pkg/api"
)

const (
	// window is how long repeats of an event are counted before they are written as one.
	window = 10 * time.Second
	// Distinct events of one kind may come in a burst, and then at this rate.
	burst     = 1000
	perSecond = 10
)

// A Throttle records what a guest can cause at any rate. An event is written
// at once, its repeats as a count, and a flood of distinct ones as their number.
// Each kind has its own allowance, so denials cannot drown the uses of a secret.
type Throttle struct {
	log Log

	mu      sync.Mutex
	repeats map[likeness]int
	rates   map[api.AuditKind]*rate.Limiter
	timer   *time.Timer
}

type likeness struct {
	kind                                      api.AuditKind
	protocol, target, address, secret, detail string
}

func NewThrottle(log Log) *Throttle {
	return &Throttle{log: log, repeats: map[likeness]int{}, rates: map[api.AuditKind]*rate.Limiter{}}
}

// Record takes an event of which only the kind, protocol, target, address, secret and detail are set.
func (t *Throttle) Record(e api.AuditEvent) {
	e = shortened(e)
	like := likeness{e.Kind, e.Protocol, e.Target, e.Address, e.Secret, e.Detail}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer == nil {
		t.timer = time.AfterFunc(window, t.Flush)
	}
	if t.rates[e.Kind] == nil {
		t.rates[e.Kind] = rate.NewLimiter(perSecond, burst)
	}
	if _, seen := t.repeats[like]; seen {
		t.repeats[like]++
	} else if t.rates[e.Kind].Allow() {
		t.repeats[like] = 0
		t.log.Record(e)
	} else {
		t.repeats[likeness{kind: api.AuditDropped, detail: string(e.Kind)}]++
	}
}

// Redirect sends the events from now on to another log.
func (t *Throttle) Redirect(log Log) {
	t.Flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.log = log
}

// Flush writes the counts that are waiting.
func (t *Throttle) Flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
	for like, count := range t.repeats {
		if count > 0 {
			t.log.Record(api.AuditEvent{
				Kind: like.kind, Protocol: like.protocol, Target: like.target, Address: like.address, Secret: like.secret, Detail: like.detail, Count: count,
			})
		}
	}
	clear(t.repeats)
}
