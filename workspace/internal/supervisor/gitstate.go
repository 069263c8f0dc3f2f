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
	lookLimit = 10 * time.Second
	// lastLookLimit is the most that a look adds to a pause or a stop.
	lastLookLimit = time.Second
	// lookDelay lets a burst of commands end first, and lookShare keeps looks to that part of the time.
	lookDelay = time.Second
	lookShare = 20
	// A guest that has used workEnough since the last look may have changed something.
	workEnough = 200 * time.Millisecond
	workStep   = time.Minute
)

// gitWatch is what the supervisor knows of its looks at the guest's checkouts.
type gitWatch struct {
	poked chan struct{}
	// turn is held through a look and through a reading of the guest's CPU time.
	turn chan struct{}
	// spent is the CPU time of all looks, and seen the rest of it at the last one.
	spent, seen time.Duration

	mu             sync.Mutex // guards these and the login
	took, quickest time.Duration
}

func newGitWatch() *gitWatch {
	return &gitWatch{poked: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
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

func (g *gitWatch) inTurn(ctx context.Context, do func() error) error {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// keepGitState looks after sessions and after work, so an idle guest runs no git.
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
	for made := !s.Fresh; !made && sleep(lookDelay/4); {
		_, err := os.Stat(s.Dir.Timers())
		made = err == nil
	}
	// Whoever makes a workspace may know its state, and one that was paused has not changed.
	if _, err := os.Stat(s.Dir.GitState()); err != nil || !s.Fresh && !checkouts.Read(s.Dir, s.record.Git.Repos).Final {
		s.git.poke()
	}
	for {
		select {
		case <-s.git.poked:
			if sleep(lookDelay) {
				_ = s.lookAtGit(s.ending) // the state has the problem
				took, _ := s.git.times()
				sleep(min(lookShare*took, workStep))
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

// guestStats leaves the looks out of the guest's CPU time, so that they never pass for work.
func (s *supervisor) guestStats(ctx context.Context) (stats agentproto.Stats, _ error) {
	err := s.git.inTurn(ctx, func() (err error) {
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

func (s *supervisor) lookAtGit(ctx context.Context) error {
	ctx, cancel := timeouts.Within(ctx, lookLimit)
	defer cancel()
	return s.git.inTurn(ctx, func() error {
		before, beforeErr := s.rawStats(ctx)
		state := s.look(ctx)
		counting, cancel := context.WithTimeout(s.ending, lastLookLimit)
		defer cancel()
		if after, err := s.rawStats(counting); err == nil && beforeErr == nil {
			s.git.spent += max(after.CPU-before.CPU, 0)
			s.git.seen = after.CPU - s.git.spent
		}
		if s.ending.Err() != nil || errors.Is(ctx.Err(), context.Canceled) {
			return context.Cause(s.ending) // the last look stands
		}
		return state.Write(s.Dir)
	})
}

// look keeps what was known of a checkout that it cannot see. The result is not final.
func (s *supervisor) look(ctx context.Context) checkouts.State {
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

// lastLook comes just before a pause or a stop. It is left out where looks are
// known to be slow.
func (s *supervisor) lastLook(ctx context.Context) {
	if len(s.record.Git.Repos) == 0 {
		return
	}
	state := checkouts.Read(s.Dir, s.record.Git.Repos)
	state.Final = false
	if _, quickest := s.git.times(); quickest < lastLookLimit {
		ctx, cancel := context.WithTimeout(ctx, lastLookLimit)
		defer cancel()
		if seen := s.look(ctx); ctx.Err() == nil {
			state = checkouts.State{Checkouts: seen.Checkouts, Final: true}
		}
	}
	if err := state.Write(s.Dir); err != nil {
		s.log.Warn("could not keep the git state", "error", err)
	}
}
