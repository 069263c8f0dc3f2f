package timers

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func addAndThin(series []time.Time, next time.Time) []time.Time {
	series = append(series, next)
	for _, at := range Thin(series) {
		series[at] = time.Time{}
	}
	return slices.DeleteFunc(series, time.Time.IsZero)
}

func TestCheckpointsThinOutWithAge(t *testing.T) {
	const every = 10 * time.Minute
	start := time.Unix(1e9, 0)
	var series []time.Time
	for n := range 5000 {
		now := start.Add(time.Duration(n) * every)
		series = addAndThin(series, now)
		if reach := now.Sub(series[0]); reach > Keep || reach < min(now.Sub(start), Keep/2) {
			t.Fatalf("after %d, they reach back %s", n, reach)
		}
		for i := 1; i < len(series); i++ {
			// A mistake that is noticed after some time costs little more than as much work again.
			if gap, age := series[i].Sub(series[i-1]), now.Sub(series[i]); gap > max(every, age) {
				t.Fatalf("after %d, there is a gap of %s at the age of %s", n, gap, age)
			}
		}
	}
}

func TestTheNewestCheckpointsStayWhateverTheClockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all, series []time.Time
		now := time.Unix(1e9, 0)
		for _, step := range rapid.SliceOfN(rapid.SampledFrom([]time.Duration{-time.Hour, 0, time.Second, time.Hour, 30 * 24 * time.Hour}), 1, 100).Draw(t, "steps") {
			now = now.Add(step)
			all, series = append(all, now), addAndThin(series, now)
			recent := min(len(all), RecentCheckpoints)
			if len(series) > maxCheckpoints || len(series) < recent || !slices.Equal(series[len(series)-recent:], all[len(all)-recent:]) {
				t.Fatalf("of %v, these are left: %v", all, series)
			}
		}
	})
}
