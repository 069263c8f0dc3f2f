package allowance

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// files stands for the state directory.
type files struct {
	mu      sync.Mutex
	held    Holdings
	surveys int
}

func (f *files) survey(bool) (Holdings, error) {
	f.mu.Lock()
	f.surveys++
	seen := maps.Clone(f.held)
	f.mu.Unlock()
	runtime.Gosched() // What it saw is out of date by the time that it is used.
	return seen, nil
}

func newGate(t *testing.T, limit api.Resources, held Holdings) (*Gate, *files) {
	home, f := layout.Home(t.TempDir()), &files{held: held}
	if err := quota.Write(home, api.Quota{Max: limit}); err != nil {
		t.Fatal(err)
	}
	return New(home, f.survey), f
}

func TestConcurrentClaimsFillTheQuotaExactly(t *testing.T) {
	g, f := newGate(t, api.Resources{CPUs: 41}, Holdings{})
	var admitted atomic.Int64
	var all sync.WaitGroup
	for i := range 200 {
		all.Go(func() {
			name, r := fmt.Sprint(i), api.Resources{Workspaces: 1, CPUs: 2}
			if release, err := g.Claim(t.Context(), "creating it", Holdings{name: r}); err == nil {
				admitted.Add(1)
				f.mu.Lock()
				f.held[name] = r
				f.mu.Unlock()
				runtime.Gosched()
				release()
			} else if want := "creating it needs 2 CPUs, and the quota is 41 CPUs, with 40 in use"; err.Error() != want {
				t.Errorf("got %q, want %q", err, want)
			}
		})
	}
	if all.Wait(); admitted.Load() != 20 {
		t.Errorf("%d were admitted", admitted.Load())
	}
}

func TestOnlyWhatGrowsIsRefused(t *testing.T) {
	g, _ := newGate(t, api.Resources{Workspaces: 1, CPUs: 2}, Holdings{"a": {Workspaces: 1}, "b": {Workspaces: 1}})
	running := api.Resources{Workspaces: 1, CPUs: 2}
	if _, err := g.Claim(t.Context(), "starting a", Holdings{"a": running}); err != nil {
		t.Errorf("a start with too many workspaces: %v", err)
	}
	if _, err := g.Claim(t.Context(), "starting b", Holdings{"b": running}); !problem.Is(err, problem.NoRoom) {
		t.Errorf("a start with no CPU left: %v", err)
	}
	if _, err := g.Claim(Exempt(t.Context()), "", Holdings{"b": running}); err != nil {
		t.Errorf("an exempt start: %v", err)
	}
	if status, _ := g.Status(); status.Used != (api.Resources{Workspaces: 2, CPUs: 4}) {
		t.Errorf("%+v is used", status.Used)
	}
}

func TestNoQuotaCostsNoSurveyAndADamagedOneLiftsNothing(t *testing.T) {
	g, f := newGate(t, api.Resources{}, nil)
	wanted := Holdings{"a": {CPUs: 1}}
	if _, err := g.Claim(t.Context(), "", wanted); err != nil || f.surveys > 0 {
		t.Errorf("%d surveys, and %v", f.surveys, err)
	}
	if err := os.WriteFile(g.home.Quota(), []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := g.Claim(t.Context(), "", wanted)
	if _, exempt := g.Claim(Exempt(t.Context()), "", wanted); err == nil || exempt != nil {
		t.Errorf("a claim gives %v, and an exempt one %v", err, exempt)
	}
}
