package hook

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
)

func runOnHost(t *testing.T, commands ...Command) (lines []string, err error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var mu sync.Mutex
	var shown strings.Builder
	err = Hook{Name: "build", Commands: commands}.Run(ctx, OnHost(t.TempDir(), []string{"PATH=/usr/bin:/bin"}), func(text string) {
		mu.Lock()
		defer mu.Unlock()
		shown.WriteString(text)
	})
	mu.Lock()
	defer mu.Unlock()
	return strings.Split(strings.TrimSuffix(shown.String(), "\n"), "\n"), err
}

func TestCommandsRunAtTheSameTime(t *testing.T) {
	lines, err := runOnHost(t,
		Command{"a", Shell("touch a; until [ -e b ]; do sleep 0.01; done; printf 'no end'")},
		Command{"b", Shell(`touch b; until [ -e a ]; do sleep 0.01; done; printf '10%%\r\033[1;32mdone\033[0m\r\n' >&2`)})
	if slices.Sort(lines); err != nil || !slices.Equal(lines, []string{"[a] no end", "[b] done"}) {
		t.Errorf("got %q, %v", lines, err)
	}
}

func TestAFailureDoesNotWaitForTheOthers(t *testing.T) {
	_, err := runOnHost(t, Command{"server", []string{"sleep", "1000"}}, Command{"tests", Shell("seq 100; exit 3")})
	if err == nil || Summary(err) != `build "tests" failed with exit code 3` || !strings.HasSuffix(err.Error(), "99\n    100") || strings.Contains(err.Error(), "88") {
		t.Errorf("got %v", err)
	}
}

func TestALineWithNoEndIsBroken(t *testing.T) {
	lines, err := runOnHost(t, Command{Argv: Shell("head -c 10000 /dev/zero | tr '\\0' x; kill -9 $$")})
	if len(lines) != 3 || len(strings.Join(lines, "")) != 10000 || err == nil || len(err.Error()) > 1000 || !strings.Contains(err.Error(), "137") {
		t.Errorf("got %d lines, %v", len(lines), err)
	}
}
