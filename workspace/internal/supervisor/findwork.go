package supervisor

import (
	"context"
	"errors"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/workspace/internal/supervisorapi"
)

// pulseLimit is how long a guest may leave its agent silent during a search. A busy one is slow to answer.
const pulseLimit = 2 * answerLimit

// serveFindWork answers in the reply and not in a file, so that it works on a full disk.
func (s *supervisor) serveFindWork(ctx context.Context, c *supervisorapi.Channel) {
	s.admit()
	work, err := s.findWork(ctx)
	if err != nil {
		s.admit() // a pause may be why, and then the daemon is to see the supervisor go
	}
	if c.Finish(err); err == nil {
		_ = c.Send(work) // the daemon then takes it that nothing is known
	}
}

// findWork goes on for as long as the agent answers, and the daemon waits.
func (s *supervisor) findWork(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			asking, done := timeouts.Within(ctx, pulseLimit)
			_, _ = s.rawStats(asking) // any answer will do, and the search meets any other failure itself
			if errors.Is(asking.Err(), context.DeadlineExceeded) {
				cancel(problem.New(problem.Timeout, "its agent does not answer"))
			}
			done()
		}
	}()
	work := []string{}
	var failure error
	for _, repo := range s.record.Git.Repos {
		found, err := gitsync.Guest(s.runInGuest).FindWork(ctx, repo)
		if work = append(work, found...); failure == nil {
			failure = err
		}
	}
	// Work that was found is the better reason to give.
	if len(work) > 0 {
		return work, nil
	}
	return work, failure
}
