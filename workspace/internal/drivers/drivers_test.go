package drivers

import (
	"context"
	"errors"
	"strings"
	"testing"

	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
)

// A faulty driver fails where it is told to.
type faulty struct {
	driver.Driver
	probe, fetch error
}

func (f faulty) Probe(context.Context) (driver.Runtime, error) {
	return driver.Runtime{Isolation: "microvm"}, f.probe
}

func (f faulty) Fetch(context.Context) error { return f.fetch }

func TestAutoSaysWhyItPassesOverItsFirstChoiceOnce(t *testing.T) {
	cause := problem.New(problem.Unavailable, "it is broken").Next("mend it")
	for first, want := range map[faulty]string{
		{}:             "first",
		{probe: cause}: "passing over first, because it is broken; to change that, mend it (said once; `sbx doctor` repeats it): second",
		{fetch: cause}: "passing over first, because it is broken; to change that, mend it (said once; `sbx doctor` repeats it): second",
	} {
		set := Set{{Name: "first", Driver: first}, {Name: "second", Driver: faulty{}}}
		var said []string
		ctx := progress.With(t.Context(), func(e progress.Event) { said = append(said, e.Notice) })
		choice, err := set.Ready(ctx, Auto, isolation.Any)
		home := layout.Home(t.TempDir())
		choice.TellOnce(ctx, home)
		choice.TellOnce(ctx, home)
		if got := strings.Join(append(said, choice.Name), ": "); err != nil || got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
		if _, err := set.Ready(ctx, "first", isolation.Any); errors.Is(err, cause) != (first != faulty{}) {
			t.Errorf("asking for %+v by name gave %v", first, err)
		}
		if choice, _ := set.Choose(ctx, Auto); first.probe == nil && choice.Name != "first" {
			t.Error("Choose downloads")
		}
	}
}
