package timers

import (
	"slices"
	"time"
)

const (
	// maxCheckpoints is how many one workspace keeps.
	maxCheckpoints = 24
	// RecentCheckpoints of them, the newest, are never thinned out. They are the
	// last from before a long sleep too, so a mistake just after it can be undone.
	RecentCheckpoints = 6
)

// Thin takes the times of a workspace's checkpoints, oldest first, and gives the indexes
// of those that go. The gaps between the rest grow in proportion to their age.
func Thin(times []time.Time) (going []int) {
	kept := make([]int, len(times))
	for i := range kept {
		kept[i] = i
	}
	age := func(at int) time.Duration { return max(times[len(times)-1].Sub(times[kept[at]]), 1) }
	gapWithout := func(at int) float64 { return float64(age(at-1)) / float64(age(at+1)) }
	for len(kept) > maxCheckpoints || len(kept) > RecentCheckpoints && age(0) > Keep {
		least := 0
		if age(0) <= Keep {
			least = 1
			for at := 2; at < len(kept)-RecentCheckpoints; at++ {
				if gapWithout(at) < gapWithout(least) {
					least = at
				}
			}
		}
		going, kept = append(going, kept[least]), slices.Delete(kept, least, least+1)
	}
	return going
}
