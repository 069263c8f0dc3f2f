package router

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/pkg/api"
)

// BenchmarkSimulatedNodes has one router place throwaways over 50 nodes that make no guests. The clients and the nodes
// share its process and its cores. Each create takes a lease, and opens two connections with TLS, as `sbx run` does.
func BenchmarkSimulatedNodes(b *testing.B) {
	const nodes, clients, creates = 50, 32, 15_000
	w := newWorld(b, nodes, 1)
	go func() {
		for pause(w.ctx, 10*time.Second) {
			for _, n := range w.nodes {
				_, _ = w.objects.Leases.Edit(w.ctx, n.name, func(l *cluster.Lease) error { n.renewed(l); return nil })
			}
		}
	}()
	c, began := w.routers[0].api, time.Now()
	var running errgroup.Group
	running.SetLimit(clients)
	for range creates {
		running.Go(func() error {
			held, release := context.WithCancel(w.ctx)
			defer release()
			id, err := c.Lease(held)
			if err == nil {
				_, err = c.Create(held, api.CreateRequest{Lease: id})
			}
			return err
		})
	}
	must(b, running.Wait())
	b.ReportMetric(creates/time.Since(began).Minutes(), "simulated-creates/min")
	b.ReportMetric(0, "ns/op")
	busiest := 0
	for _, n := range w.nodes {
		n.edit(func() { busiest = max(busiest, n.made) })
	}
	b.ReportMetric(float64(busiest)/(creates/nodes), "busiest-x-mean")
}
