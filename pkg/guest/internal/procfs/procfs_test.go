package procfs

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestNoProcessNameConfusesTheFields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a1() \n]{0,15}`).Draw(t, "name")
		got, ok := parseStat("42 (" + name + ") S 1 42 42 0 -1 4194304 9 9 9 9 100 200 30 40 20 0 1\n")
		if want := (process{pid: 42, parent: 1, session: 42, name: name, state: "S", own: 3 * time.Second, children: 700 * time.Millisecond}); !ok || got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestMemoryInUse(t *testing.T) {
	if got := memoryInUse("MemTotal:    1000 kB\nMemFree:  10 kB\nMemAvailable:     600 kB\n"); got != 400<<10 {
		t.Errorf("got %d", got)
	}
}
