package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// BenchmarkTimers measures what idle and paused workspaces cost, on the default driver.
func BenchmarkTimers(b *testing.B) {
	h := rig.New(b)
	h.Sbx("create", "idle")
	b.Run("running", func(b *testing.B) {
		h := h.In(b)
		forks := strings.Fields(h.Sbx("fork", "idle", "--count", "49"))
		time.Sleep(5 * time.Second)
		// A minute, so that each guest is asked for its CPU time once.
		reportHostCPU(h, "50 idle workspaces", time.Minute)
		h.Figure("private memory of each, with the daemon's", float64(privateBytes(h))/50/1e6, "MB")
		whileWatched(h, func() {
			time.Sleep(30 * time.Second) // for the measuring to slow down
			reportHostCPU(h, "50 idle workspaces, watched as by the TUI", 20*time.Second)
		})
		h.Sbx(append([]string{"rm"}, forks...)...)
	})
	b.Run("paused", func(b *testing.B) {
		h := h.In(b)
		h.Sbx("pause", "idle")
		ls := func(forks int) (times rig.Samples) {
			for ; forks > 0; forks -= 30 {
				h.Sbx(append([]string{"pause"}, strings.Fields(h.Sbx("fork", "idle", "--count", strconv.Itoa(min(forks, 30))))...)...)
			}
			time.Sleep(3 * time.Second)
			for range rig.Rounds(40) {
				settled(&times, func() { h.Sbx("ls") })
			}
			return times
		}
		ten := ls(9)
		h.Report("ls of 10 paused workspaces (baseline)", ten, nil)
		h.Report("ls of 1,000 paused workspaces", ls(990), ten)
		h.Figure("besides the daemon", float64(len(h.Processes())-1), "processes")
		whileWatched(h, func() { reportHostCPU(h, "1,000 paused workspaces, watched as by the TUI", 15*time.Second) })
	})
}

func whileWatched(h *rig.Host, do func()) {
	ctx, cancel := context.WithCancel(h.T.Context())
	defer cancel()
	events := h.Client().Events(ctx, api.EventsRequest{Measure: true})
	go events(func(api.Event, error) bool { return true })
	time.Sleep(3 * time.Second)
	do()
}

func reportHostCPU(h *rig.Host, what string, over time.Duration) {
	h.Figure(what, 100*hostCPU(h, over), "%-of-a-core")
}

// hostCPU gives how many cores the daemon, the supervisors and the runtimes use.
func hostCPU(h *rig.Host, over time.Duration) float64 {
	processes := h.Processes()
	used := func() (total time.Duration) {
		for _, p := range processes {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID))
			for _, thread := range threads {
				stat, _ := os.ReadFile(thread)
				first, _, _ := strings.Cut(string(stat), " ")
				ns, _ := strconv.ParseInt(first, 10, 64)
				total += time.Duration(ns)
			}
		}
		return total
	}
	before := used()
	if before == 0 {
		h.T.Skip("NOT MEASURED: this kernel has no /proc/PID/schedstat")
	}
	time.Sleep(over)
	return (used() - before).Seconds() / over.Seconds()
}
