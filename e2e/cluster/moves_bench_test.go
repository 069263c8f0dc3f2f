package cluster

import (
	"testing"
	"time"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// BenchmarkMove sends a workspace with 256 MiB in use from node to node. wait-ms is the longest that a call into it takes meanwhile.
func BenchmarkMove(b *testing.B) {
	c := clusterrig.Shared(b)
	h, calls := c.Host(), c.Client()
	h.Sbx("create", "mover")
	h.Sh("mover", "head -c 256M /dev/urandom > /dev/shm/used")
	var waited time.Duration
	for b.Loop() {
		to := otherThan(c, c.NodeOf("mover"))
		moveTo(c, "mover", to)
		var longest time.Duration
		awaitObject(c, h, "mover", "has moved", func(o workspaceObject) bool {
			began := time.Now()
			_, err := calls.Start(b.Context(), "mover")
			rig.Must(b, err)
			longest = max(longest, time.Since(began))
			return o.Status.Node == to.Name && isRunning(o)
		})
		waited += longest
	}
	rig.Equal(b, "its state", h.Info("mover").State, api.Running)
	b.ReportMetric(float64(waited.Milliseconds())/float64(b.N), "wait-ms")
}
