package idempotency

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sbx/internal/base/attempt"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

func only[Result any](do func() (Result, error)) Work[Result] {
	return Work[Result]{Do: func(context.Context) (Result, error) { return do() }}
}

func TestAnAttemptThatWasCutShortIsNotDoneTwice(t *testing.T) {
	for name, c := range map[string]struct {
		// done says that the first attempt did the work, and dies that it then never returned.
		done, dies, findable bool
		result               int
		replayed             bool
	}{
		"it dies after the work":   {true, true, true, 1, true},
		"it dies before the work":  {false, true, true, 2, false},
		"it fails after the work":  {true, false, true, 1, true},
		"it fails before the work": {false, false, true, 2, false},
		"nobody can tell":          {true, true, false, 0, false},
	} {
		s, runs, made := Store(t.TempDir()), 0, map[string]int{}
		work := Work[int]{Do: func(ctx context.Context) (int, error) {
			if runs++; runs > 1 || c.done {
				made[attempt.ID(ctx)] = runs
			}
			if runs > 1 {
				return runs, nil
			} else if c.dies {
				runtime.Goexit()
			}
			return 0, errors.New("failed")
		}}
		if c.findable {
			work.Find = func(ctx context.Context) (int, bool, error) {
				result, found := made[attempt.ID(ctx)]
				return result, found, nil
			}
		}
		var first sync.WaitGroup
		first.Go(func() { _, _, _ = Once(t.Context(), s, "", "k", nil, work) })
		first.Wait()
		result, replayed, err := Once(t.Context(), s, "", "k", nil, work)
		if result != c.result || replayed != c.replayed || problem.Is(err, problem.Conflict) == c.findable || len(made) != 1 {
			t.Errorf("%s: the repeat gave %d, %v, %v, and the work was done %d times", name, result, replayed, err, len(made))
		}
	}
}

func TestWhatCountsAsARepeat(t *testing.T) {
	s, runs := Store(t.TempDir()), 0
	for i, step := range []struct {
		caller, key, request string
		failure              error
		result               int
		replayed             bool
		code                 problem.Code
	}{
		{key: "k", request: "hunter2", failure: errors.New("undone"), result: 1, code: problem.Internal},
		{key: "k", request: "hunter2", result: 2},
		{key: "k", request: "hunter2", result: 2, replayed: true},
		{key: "k", request: "other", code: problem.Conflict},
		{caller: "ci", key: "k", request: "hunter2", result: 3},
		{caller: "c", key: "ik", request: "hunter2", result: 4},
		{key: "../" + strings.Repeat("k", maxKey-3), result: 5},
		{key: strings.Repeat("k", maxKey+1), code: problem.Invalid},
	} {
		result, replayed, err := Once(t.Context(), s, step.caller, step.key, step.request, only(func() (int, error) {
			runs++
			return runs, step.failure
		}))
		if result != step.result || replayed != step.replayed || (err != nil || step.code != "") && !problem.Is(err, step.code) {
			t.Errorf("step %d gave %d, %v, %v", i, result, replayed, err)
		}
	}
}

func TestARepeatWaitsForTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, finish := Store(t.TempDir()), make(chan struct{})
		var runs atomic.Int32
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				result, _, err := Once(t.Context(), s, "", "k", nil, only(func() (int32, error) {
					<-finish
					return runs.Add(1), nil
				}))
				if result != 1 || err != nil {
					t.Errorf("an attempt gave %d, %v", result, err)
				}
			})
		}
		synctest.Wait()
		close(finish)
		all.Wait()
	})
}

func TestASuccessThatCannotBeRecordedIsStillOne(t *testing.T) {
	s, notices := Store(t.TempDir()), 0
	ctx := progress.With(t.Context(), func(progress.Event) { notices++ })
	result, _, err := Once(ctx, s, "", "k", nil, only(func() (int, error) { return 7, os.RemoveAll(string(s)) }))
	if result != 7 || err != nil || notices != 1 {
		t.Errorf("it gave %d, %v and %d notices", result, err, notices)
	}
}

func TestResultsExpireAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Store(t.TempDir())
		path := filepath.Join(string(s), "result")
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, time.Time{}, time.Now())); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go s.Expire(ctx)
		time.Sleep(keep - time.Minute)
		_, before := os.Stat(path)
		time.Sleep(2 * time.Hour)
		if _, after := os.Stat(path); before != nil || after == nil {
			t.Errorf("before the day was over: %v; after it: %v", before, after)
		}
	})
}
