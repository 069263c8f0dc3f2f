package supervisor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/checkouts"
	"sbx/pkg/api"
)

const (
	scanLimit = 10 * time.Second
	// lastScanLimit is the most that a scan adds to a pause or a stop.
	lastScanLimit = time.Second
	// scanDelay lets a burst of commands end first, and scanShare keeps scans to that part of the time.
	scanDelay = time.Second
	scanShare = 20
	// A guest that has used workEnough since the last scan may have changed something.
	workEnough = 200 * time.Millisecond
	workStep   = time.Minute
)

// gitWatch is what the supervisor knows of its scans at the guest's checkouts.
type gitWatch struct {
	poked chan struct{}
	// scanLock is held through a scan and through a reading of the guest's CPU time.
	scanLock chan struct{}
	// spent is the CPU time of all scans, and seen the rest of it at the last one.
	spent, seen time.Duration

	mu             sync.Mutex // guards these and the login
	took, quickest time.Duration
}

func newGitWatch() *gitWatch {
	return &gitWatch{poked: make(chan struct{}, 1), scanLock: make(chan struct{}, 1)}
}

func (g *gitWatch) poke() {
	select {
	case g.poked <- struct{}{}:
	default:
	}
}

func (g *gitWatch) times() (last, quickest time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.took, g.quickest
}

func (g *gitWatch) locked(ctx context.Context, do func() error) error {
	select {
	case g.scanLock <- struct{}{}:
		defer func() { <-g.scanLock }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// keepGitState scans after sessions and after work, so an idle guest runs no git.
func (s *supervisor) keepGitState() {
	s.admit()
	sleep := func(d time.Duration) bool {
		select {
		case <-time.After(d):
		case <-s.ending.Done():
		}
		return s.ending.Err() == nil
	}
	// A workspace has timers once its checkouts are whole.
	for made := !s.Fresh; !made && sleep(scanDelay/4); {
		_, err := os.Stat(s.Dir.Timers())
		made = err == nil
	}
	// Whoever makes a workspace may know its state, and one that was paused has not changed.
	known := checkouts.Read(s.Dir, s.record.Git.Repos)
	if _, err := os.Stat(s.Dir.GitState()); err != nil || known.Stale || !s.Fresh && !known.Final {
		s.git.poke()
	}
	for {
		select {
		case <-s.git.poked:
			if sleep(scanDelay) {
				_ = s.refreshGitState(s.ending) // the state has the problem
				took, _ := s.git.times()
				sleep(min(scanShare*took, workStep))
			}
		case <-time.After(workStep):
			ctx, cancel := timeouts.Within(s.ending, answerLimit)
			_, _ = s.guestStats(ctx) // for its poke
			cancel()
		case <-s.ending.Done():
			return
		}
	}
}

func (s *supervisor) rawStats(ctx context.Context) (agentproto.Stats, error) {
	client, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return agentproto.Stats{}, err
	}
	return client.Stats(ctx)
}

// guestStats leaves the scans out of the guest's CPU time, so that they never pass for work.
func (s *supervisor) guestStats(ctx context.Context) (stats agentproto.Stats, _ error) {
	err := s.git.locked(ctx, func() (err error) {
		if stats, err = s.rawStats(ctx); err != nil {
			return err
		}
		if stats.CPU -= s.git.spent; s.git.seen == 0 {
			s.git.seen = stats.CPU
		} else if stats.CPU-s.git.seen > workEnough {
			s.git.poke()
		}
		return nil
	})
	return stats, err
}

func (s *supervisor) refreshGitState(ctx context.Context) error {
	ctx, cancel := timeouts.Within(ctx, scanLimit)
	defer cancel()
	return s.git.locked(ctx, func() error {
		before, beforeErr := s.rawStats(ctx)
		state := s.scanCheckouts(ctx)
		counting, cancel := context.WithTimeout(s.ending, lastScanLimit)
		defer cancel()
		if after, err := s.rawStats(counting); err == nil && beforeErr == nil {
			s.git.spent += max(after.CPU-before.CPU, 0)
			s.git.seen = after.CPU - s.git.spent
		}
		if s.ending.Err() != nil || errors.Is(ctx.Err(), context.Canceled) {
			return context.Cause(s.ending) // the last scan stands
		}
		return state.Write(s.Dir)
	})
}

// scanCheckouts keeps what was known of a checkout that it cannot see. The result is not final.
func (s *supervisor) scanCheckouts(ctx context.Context) checkouts.State {
	began := time.Now()
	known := checkouts.Read(s.Dir, s.record.Git.Repos).Checkouts
	var now checkouts.State
	for _, repo := range s.record.Git.Repos {
		states, err := gitsync.Guest(s.runInGuest).Status(ctx, repo)
		if errors.Is(err, context.DeadlineExceeded) {
			err = problem.New(problem.Timeout, "its git or its agent did not answer in time")
		}
		for _, old := range known {
			if err != nil && old.Dir == repo.Dir {
				old.Problem = err.Error()
				states = []api.GitState{old}
			}
		}
		now.Checkouts = append(now.Checkouts, states...)
	}
	s.git.mu.Lock()
	defer s.git.mu.Unlock()
	if s.git.took = time.Since(began); ctx.Err() == nil {
		s.git.quickest = min(s.git.took, cmp.Or(s.git.quickest, s.git.took))
	}
	return now
}

// lastGitScan comes just before a pause or a stop. It is left out where scans are
// known to be slow.
func (s *supervisor) lastGitScan(ctx context.Context) {
	if len(s.record.Git.Repos) == 0 {
		return
	}
	state := checkouts.Read(s.Dir, s.record.Git.Repos)
	state.Final = false
	if _, quickest := s.git.times(); quickest < lastScanLimit {
		ctx, cancel := context.WithTimeout(ctx, lastScanLimit)
		defer cancel()
		if seen := s.scanCheckouts(ctx); ctx.Err() == nil {
			state = checkouts.State{Checkouts: seen.Checkouts, Final: true}
		}
	}
	if err := state.Write(s.Dir); err != nil {
		s.log.Warn("could not keep the git state", "error", err)
	}
}
