package keeper

import (
	"context"
	"sync"
	"time"
)

const (
	firstRest = 500 * time.Millisecond
	lastRest  = 30 * time.Second
)

// A jobID is the work on one copy, on its backups, or on one name.
type jobID struct {
	kind         jobKind
	tenant, what string
}

type jobKind string

const (
	copyJob   jobKind = "copy"
	backupJob jobKind = "backup"
	nameJob   jobKind = "name"
)

func (id key) job(kind jobKind) jobID { return jobID{kind, id.tenant, id.id} }

// jobs runs each piece of work once at a time. Work that is asked for again and again, because it
// fails or waits, rests longer each time until something that bears on it changes.
type jobs struct {
	running sync.WaitGroup
	stirred chan struct{}

	mu    sync.Mutex
	busy  map[jobID]*job
	rests map[jobID]rest
}

type job struct {
	cancel context.CancelFunc
	done   chan struct{}
	// stirred says that what it has seen is out of date already.
	stirred bool
}

type rest struct {
	until time.Time
	took  time.Duration
}

func (j *jobs) init() {
	j.stirred, j.busy, j.rests = make(chan struct{}, 1), map[jobID]*job{}, map[jobID]rest{}
}

// begin gives the job in the way, if there is one.
func (j *jobs) begin(ctx context.Context, id jobID) (_ context.Context, end func(), other *job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if other := j.busy[id]; other != nil {
		return nil, nil, other
	}
	ctx, cancel := context.WithCancel(ctx)
	own := &job{cancel: cancel, done: make(chan struct{})}
	j.busy[id] = own
	return ctx, func() {
		cancel()
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.busy, id)
		close(own.done)
		if own.stirred {
			j.wake()
			return
		}
		took := min(max(2*j.rests[id].took, firstRest), lastRest)
		j.rests[id] = rest{time.Now().Add(took), took}
	}, nil
}

// start does nothing if the job is busy or rests.
func (j *jobs) start(ctx context.Context, id jobID, work func(context.Context)) {
	j.mu.Lock()
	resting := time.Now().Before(j.rests[id].until)
	j.mu.Unlock()
	if resting {
		return
	}
	if ctx, end, other := j.begin(ctx, id); other == nil {
		j.running.Go(func() {
			defer end()
			work(ctx)
		})
	}
}

// do waits for its turn, and for the work.
func (j *jobs) do(ctx context.Context, id jobID, work func(context.Context) error) error {
	for {
		own, end, other := j.begin(ctx, id)
		if other == nil {
			defer end()
			return work(own)
		}
		select {
		case <-other.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (j *jobs) cancel(id jobID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if busy := j.busy[id]; busy != nil {
		busy.cancel()
	}
}

// stir ends the jobs' rest, and brings the next round forward.
func (j *jobs) stir(ids ...jobID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, id := range ids {
		if delete(j.rests, id); j.busy[id] != nil {
			j.busy[id].stirred = true
		}
		j.wake()
	}
}

// forget ends the rests that were over by then. Their jobs have not been needed since.
func (j *jobs) forget(by time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for id, r := range j.rests {
		if r.until.Before(by) {
			delete(j.rests, id)
		}
	}
}

func (j *jobs) wake() {
	select {
	case j.stirred <- struct{}{}:
	default:
	}
}
