package rig

import (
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

// Report gives a row of a benchmark as one of its own, so that benchstat can compare runs. Its time is the
// median. With a baseline it adds the ratio of the medians, and with enough samples to have one, p95.
func (h *Host) Report(what string, s, baseline Samples) {
	metrics := map[string]float64{"ns/op": float64(s.Percentile(50)), "samples": float64(len(s))}
	if len(s) >= 20 {
		metrics["p95-ns"] = float64(s.Percentile(95))
	}
	if len(baseline) > 0 {
		metrics["x-baseline"] = float64(s.Percentile(50)) / float64(baseline.Percentile(50))
	}
	h.row(what, metrics)
}

// Rate is Report for samples that each moved so many bytes.
func (h *Host) Rate(what string, bytes int64, s, baseline Samples) {
	h.row(what, map[string]float64{
		"MB/s": float64(bytes) / 1e6 / s.Percentile(50).Seconds(), "samples": float64(len(s)),
		"x-baseline": float64(baseline.Percentile(50)) / float64(s.Percentile(50)),
	})
}

// Figure is Report for what is not a time.
func (h *Host) Figure(what string, value float64, unit string) {
	h.row(what, map[string]float64{unit: value})
}

func (h *Host) row(what string, metrics map[string]float64) {
	h.T.(*testing.B).Run(what, func(b *testing.B) {
		b.ReportMetric(0, "ns/op") // or it would give the time of this function
		for unit, value := range metrics {
			b.ReportMetric(value, unit)
		}
	})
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
