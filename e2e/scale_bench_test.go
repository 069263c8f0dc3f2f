package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
)

// BenchmarkScale shows what a crowded host costs the next command, on the default driver.
func BenchmarkScale(b *testing.B) {
	h := withSSH(rig.New(b))
	h.Sbx("create", "first")
	repeat := func(do func()) (times rig.Samples) {
		for range rig.Rounds(20) {
			settled(&times, do)
		}
		return times
	}
	b.Run("1000 ssh sessions", func(b *testing.B) {
		h := withSSH(h.In(b))
		// Each has a process in a guest, so they are spread over ten.
		names := strings.Fields(h.Sbx("fork", "first", "--count", "10"))
		login := func() { h.Output(h.ssh("sbx-"+names[0], "true")) }
		alone, before := repeat(login), privateBytes(h.Host)
		var all []*session
		for i := range 1000 {
			all = append(all, converse(h.Host, h.ssh("sbx-"+names[i%len(names)], "exec cat")))
			all[i].echoes("open")
		}
		var echoes rig.Samples
		for _, s := range all {
			echoes.Time(func() { s.echoes("again") })
		}
		h.Report("a line's echo", echoes, nil)
		h.Report("one more login, against the only one", repeat(login), alone)
		h.Figure("private memory of each, without its client", float64(privateBytes(h.Host)-before)/1000/1e6, "MB")
		for _, s := range all {
			s.in.Close()
			rig.Equal(b, "the exit code", s.wait().Code, 0)
		}
		h.Sbx(append([]string{"rm", "--force"}, names...)...)
	})
	b.Run("200 running workspaces", func(b *testing.B) {
		h := h.In(b)
		exec, fork := func() { h.Sbx("exec", "first", "--", "true") }, func() { h.Sbx("rm", "--force", h.Sbx("fork", "first")) }
		execAlone, forkAlone := repeat(exec), repeat(fork)
		for _, count := range []int{100, 99} {
			h.Sbx("fork", "first", "--count", fmt.Sprint(count))
		}
		time.Sleep(10 * time.Second) // for their garbage to be collected
		reportHostCPU(h, "at rest", 20*time.Second)
		h.Figure("private memory of each", float64(privateBytes(h))/200/1e6, "MB")
		h.Report("exec, against the only workspace's", repeat(exec), execAlone)
		h.Report("fork and rm, against the only workspace's", repeat(fork), forkAlone)
		h.Report("ls", repeat(func() { h.Sbx("ls") }), nil)
	})
}
