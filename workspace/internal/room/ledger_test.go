package room

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/workspace/internal/supervisorapi"
)

const g = units.GiB

// ledgerOf has a host with as much free disk as free memory.
func ledgerOf(bytes int64) (*Ledger, *atomic.Int64) {
	free := new(atomic.Int64)
	free.Store(bytes)
	return &Ledger{Free: func() (memory, disk int64, _ error) { return free.Load(), free.Load(), nil }}, free
}

func admit(ctx context.Context, t *testing.T, l *Ledger, need Need) *Claim {
	t.Helper()
	claim, err := l.Admit(ctx, "work", need)
	if err != nil {
		t.Fatal(err)
	}
	return claim
}

func TestTheSameRoomIsNotPromisedTwice(t *testing.T) {
	for _, need := range []Need{{Memory: 4 * g}, {Disk: 4 * g}} {
		synctest.Test(t, func(t *testing.T) {
			l, free := ledgerOf(6 * g)
			first := admit(t.Context(), t, l, need)
			admit(t.Context(), t, l, Need{Memory: g, Disk: g}).Release()
			if _, err := l.Admit(t.Context(), "work", need); !problem.Is(err, problem.NoRoom) || !strings.Contains(err.Error(), "of which 4G is promised to other work") {
				t.Errorf("beside a claim that never ends, it gave %v", err)
			}

			// The first takes less than it claimed, so the second had only to wait.
			time.AfterFunc(time.Second, func() {
				free.Add(-g)
				first.Release()
			})
			second := admit(t.Context(), t, l, need)

			time.AfterFunc(time.Second, func() {
				free.Add(-4 * g)
				second.Release()
			})
			if _, err := l.Admit(t.Context(), "work", need); !problem.Is(err, problem.NoRoom) || !strings.Contains(err.Error(), "has 1G") {
				t.Errorf("after a claim that was filled, it gave %v", err)
			}
		})
	}
}

func TestWhatWorkMayNeedIsKeptForItButNeverRefusesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := ledgerOf(3 * g)
		unchanged := admit(t.Context(), t, l, l.toSave(supervisorapi.Weight{Own: 4 * g, Saved: 4 * g, Limit: 8 * g}))
		if _, err := l.Admit(t.Context(), "work", Need{Disk: g}); !problem.Is(err, problem.NoRoom) {
			t.Errorf("work beside it gave %v", err)
		}
		unchanged.Release()
		if _, err := l.Admit(t.Context(), "work", l.toSave(supervisorapi.Weight{Own: 8 * g, Saved: 4 * g, Limit: 8 * g})); !problem.Is(err, problem.NoRoom) {
			t.Errorf("a guest that has grown by too much gave %v", err)
		}
	})
}

func TestRoomIsMadeOnlyForWorkThatThenFits(t *testing.T) {
	l, free := ledgerOf(g)
	l.Reclaim = func(_ context.Context, bytes int64) { free.Store(bytes) }
	admit(t.Context(), t, l, Need{Disk: g / 2}).Release()
	if _, err := l.Admit(t.Context(), "work", Need{Memory: 2 * g, Disk: 2 * g}); err == nil || free.Load() != g {
		t.Errorf("work that lacks memory too gave %v, and left %d bytes", err, free.Load())
	}
	admit(t.Context(), t, l, Need{Disk: 2 * g})
}

func TestClaimsUnderACoverAreCountedOnce(t *testing.T) {
	l, free := ledgerOf(9 * g)
	all := admit(t.Context(), t, l, Need{Memory: 4 * g}.Times(2))
	first := admit(all.Cover(t.Context()), t, l, Need{Memory: 4 * g})
	if l.Unclaimed() != g {
		t.Errorf("%d bytes are unclaimed", l.Unclaimed())
	}
	free.Store(0)
	second := admit(all.Cover(t.Context()), t, l, Need{Memory: 4 * g})
	if _, err := l.Admit(all.Cover(t.Context()), "work", Need{Memory: g}); !problem.Is(err, problem.NoRoom) {
		t.Errorf("more than the cover gave %v", err)
	}
	for _, claim := range []*Claim{all, first, first, second} {
		claim.Release()
	}
	if l.memory != 0 {
		t.Errorf("%d bytes are still claimed", l.memory)
	}
}

type loading struct {
	supervisorapi.Supervisors
	loaded atomic.Int64
}

func (l *loading) Do(_ context.Context, _ layout.Workspace, req supervisorapi.Request) error {
	req.Weight.Own = l.loaded.Load()
	return nil
}

func TestAClaimLastsWhileItsGuestLoads(t *testing.T) {
	t.Setenv(timeouts.Variable, "") // its clock is not the host's
	synctest.Test(t, func(t *testing.T) {
		l, _ := ledgerOf(9 * g)
		guest := new(loading)
		go guarded{guest, l}.releaseAsLoaded(admit(t.Context(), t, l, Need{Memory: 8 * g}), "", 8*g)
		for range 6 {
			loaded := guest.loaded.Add(g)
			if time.Sleep(loadPause / 2); l.Unclaimed() != g+loaded {
				t.Fatalf("with %d bytes loaded, %d are unclaimed", loaded, l.Unclaimed())
			}
		}
		if time.Sleep(loadPause); l.Unclaimed() != 9*g {
			t.Errorf("when the guest has stopped growing, %d bytes are unclaimed", l.Unclaimed())
		}
	})
}
