package e2e

import (
	"fmt"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// BenchmarkLifecycle times each operation through the CLI until the first
// guest command has finished. Rounds interleave them, so that noise hits all alike.
func BenchmarkLifecycle(b *testing.B) {
	for _, driver := range rig.Drivers(b) {
		b.Run(driver, func(b *testing.B) {
			h := rig.New(b, "SBX_DRIVER="+driver)
			h.Sbx("create", "parent")
			h.Sbx("create", "cold")
			then := func(name string, args ...string) func() {
				return func() {
					h.Sbx(args...)
					h.Sbx("exec", name, "--", "true")
				}
			}
			var boot, create, resume, fork, pause, exec rig.Samples
			for range rig.Rounds(20) {
				h.Sbx("stop", "cold")
				boot.Time(then("cold", "start", "cold"))
				create.Time(then("new", "create", "new"))
				exec.Time(func() { h.Sbx("exec", "new", "--", "true") })
				pause.Time(func() { h.Sbx("pause", "new") })
				resume.Time(then("new", "resume", "new"))
				h.Sbx("rm", "new")
				fork.Time(then("child", "fork", "parent", "child"))
				h.Sbx("rm", "child")
			}
			h.Sbx("rm", "cold")
			fmt.Printf("\n%s (%s)\n", driver, h.Info("parent").Isolation)
			rig.Report("cold boot from disk (baseline)", boot, nil)
			rig.Report("create", create, boot)
			rig.Report("resume", resume, boot)
			rig.Report("fork of a running workspace", fork, boot)
			rig.Report("pause", pause, nil)
			rig.Report("exec on a running workspace", exec, nil)
			reportIdleForks(h)
		})
	}
}

// reportIdleForks makes each fork by a command of its own, which is the dearer
// way: `--count` shares one capture among them.
func reportIdleForks(h *rig.Host) {
	const further = 8
	costs := func(forks int) (memory, disk int64) {
		for range forks {
			h.Sbx("exec", h.Sbx("fork", "parent"), "--", "true")
		}
		time.Sleep(10 * time.Second) // for the guests' journals to be written
		for _, p := range h.Processes() {
			memory += p.PrivateBytes()
		}
		return memory, rig.JSON[api.Usage](h, "df").StateBytes
	}
	memoryBefore, diskBefore := costs(1)
	memory, disk := costs(further)
	rig.Figure("each further idle fork", "%.1f MB of private memory and %.1f MB of disk, mean of %d",
		float64(memory-memoryBefore)/further/1e6, float64(disk-diskBefore)/further/1e6, further)
}
