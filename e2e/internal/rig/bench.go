package rig

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

// Samples are the times of one thing, done again and again.
type Samples []time.Duration

// Time adds how long do takes.
func (s *Samples) Time(do func()) {
	began := time.Now()
	do()
	*s = append(*s, time.Since(began))
}

// Percentile is by nearest rank, so it is always a time that was measured.
func (s Samples) Percentile(p float64) time.Duration {
	return slices.Sorted(slices.Values(s))[max(int(math.Ceil(p/100*float64(len(s))))-1, 0)]
}

// Rounds is how often to repeat a measurement: $SBX_BENCH_ROUNDS, or usual.
func Rounds(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("SBX_BENCH_ROUNDS")); err == nil && n > 0 {
		return n
	}
	return usual
}

// Report prints a row of the benchmark's table. With a baseline it adds the ratio of the medians.
func Report(what string, s, baseline Samples) {
	ms := func(p float64) float64 { return float64(s.Percentile(p)) / float64(time.Millisecond) }
	row := fmt.Sprintf("p50 %8.1f ms  p95 %8.1f ms  p99 %8.1f ms  n=%-3d", ms(50), ms(95), ms(99), len(s))
	if len(baseline) > 0 {
		row += fmt.Sprintf("  %.2f x baseline", float64(s.Percentile(50))/float64(baseline.Percentile(50)))
	}
	Figure(what, "%s", row)
}

// Figure prints a row that is not a time.
func Figure(what, format string, args ...any) {
	fmt.Printf("  %-52s %s\n", what, fmt.Sprintf(format, args...))
}

// Drivers names those that work on this host, or the one in $SBX_TEST_DRIVER.
func Drivers(t testing.TB) []string {
	if name := os.Getenv("SBX_TEST_DRIVER"); name != "" {
		return []string{name}
	}
	var names []string
	for _, check := range JSON[struct {
		Checks []struct{ Name, Status string }
	}](New(t), "doctor").Checks {
		if check.Status == "ok" && slices.Contains([]string{"firecracker", "qemu", "gvisor"}, check.Name) {
			names = append(names, check.Name)
		}
	}
	return names
}
