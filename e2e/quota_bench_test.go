package e2e

import (
	"fmt"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// BenchmarkQuota sets a create under a quota beside one with none, in the same state directory. A quota has it look at every workspace.
func BenchmarkQuota(b *testing.B) {
	const asleep = 100
	h := rig.New(b)
	h.Sbx(smallest("create", "seed")...)
	h.Sbx("pause", "seed")
	h.Sbx("fork", "seed", "--count", fmt.Sprint(asleep-1), "--paused")
	limits := [2]api.Resources{1: {Workspaces: 1000, CPUs: 1000, MemoryBytes: units.TiB, DiskBytes: units.TiB}}
	var times [2]rig.Samples
	for range rig.Rounds(20) {
		for i, limit := range limits {
			rig.Must(b, quota.Write(layout.Home(h.Home), api.Quota{Max: limit}))
			times[i].Time(func() { h.Sbx(smallest("create", "box")...) })
			h.Sbx("rm", "--force", "box")
		}
	}
	h.Report(fmt.Sprintf("create under a quota, beside %d workspaces", asleep), times[1], times[0])
}
