package tools

import (
	"context"
	"errors"
	"io"
	"testing"

	"sbx/pkg/api"
	"sbx/templates/internal/build"
	"sbx/templates/internal/store"
)

// emptyChannel is a manager that finds no package.
type emptyChannel struct{}

func (emptyChannel) Close() {}

func (emptyChannel) Run(_ context.Context, _ api.ExecRequest, _ io.Reader, stdout, _ io.Writer) (int, error) {
	_, err := io.WriteString(stdout, `{"others": []}`)
	return 0, err
}

func TestAnUnknownNameIsLookedUpAgainOnlyIfTheUserGivesIt(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	s, guests := store.Store(t.TempDir()), 0
	start := func(context.Context) (build.Guest, error) { guests++; return emptyChannel{}, nil }
	for i, step := range []struct {
		tool   Tool
		guests int
	}{
		{Tool{Name: "postgres", File: ".tool-versions"}, 1},
		{Tool{Name: "postgres", File: ".tool-versions"}, 1},
		{Tool{Name: "postgres", Optional: true}, 1},
		{Tool{Name: "postgres"}, 2},
		{Tool{Name: "another", Optional: true}, 3},
	} {
		if _, err := Get(t.Context(), s, step.tool, "2.34", start); !errors.Is(err, ErrUnknown) || guests != step.guests {
			t.Errorf("step %d gives %v after %d guests, want %d", i, err, guests, step.guests)
		}
	}
}
