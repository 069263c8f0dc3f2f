package workspace

import (
	"context"
	"slices"
	"testing"

	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// launchers note of each launch whether it is a fresh one, and can spoil the next.
type launchers struct {
	*fakeHost
	fresh           []bool
	refuse, abandon bool
}

func (l *launchers) Launch(ctx context.Context, cfg supervisorapi.Config) error {
	l.fresh = append(l.fresh, cfg.Fresh)
	if l.refuse {
		l.refuse = false
		return errInjected
	}
	err := l.fakeHost.Launch(ctx, cfg)
	if l.abandon {
		l.abandon = false
		return context.Canceled
	}
	return err
}

// A fresh guest is killed if its agent does not answer, so one that has been used must never count as fresh.
func TestAPausedForkIsFreshUntilItHasRun(t *testing.T) {
	for name, c := range map[string]struct {
		launchers
		lines []string
		want  []bool
	}{
		"woken":            {launchers{}, []string{"start b", "pause b", "start b"}, []bool{true, false}},
		"woken and left":   {launchers{abandon: true}, []string{"start b", "pause b", "start b"}, []bool{true, false}},
		"refused at first": {launchers{refuse: true}, []string{"start b", "start b"}, []bool{true, true}},
		"stopped":          {launchers{}, []string{"stop b", "start b"}, []bool{true, false}},
	} {
		h := newFakeHost(t)
		h.do("create a")
		h.must(errorOf(h.manager.Fork(t.Context(), "a", api.ForkRequest{Name: "b", Paused: true})))
		c.fakeHost, h.manager.supervisors.Supervisors = h, &c.launchers
		_ = h.operation(c.lines[0]).run() // it may be spoiled
		if h.do(c.lines[1:]...); !slices.Equal(c.fresh, c.want) {
			t.Errorf("%s: the launches were fresh: %v, want %v", name, c.fresh, c.want)
		}
	}
}
