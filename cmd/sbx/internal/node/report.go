package node

import (
	"context"
	"net/http"
	"runtime"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/doctor"
	"sbx/internal/base/version"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
)

// reporter looks once at what cannot change. A figure that cannot be read is 0, which keeps work away.
func (n *node) reporter(ctx context.Context, cache layout.Cache) func() cluster.Report {
	cpu, _ := host.ReadCPU()
	fixed := cluster.Report{Address: n.Advertise, Version: version.String(), CPUModel: cpu.Fingerprint, CPUs: runtime.GOMAXPROCS(0)}
	diagnosis, _ := doctor.Examine(ctx, n.home, cache, false)
	for _, check := range diagnosis.Checks {
		if check.Name == diagnosis.Driver {
			fixed.Runtime = check.Detail
		} else if check.Status == "fail" {
			n.log.Error("this host may be unable to run workspaces", "check", check.Name, "detail", check.Detail, "remedy", check.Remedy)
		}
	}
	return func() cluster.Report {
		report := fixed
		report.MemoryBytes, report.FreeMemoryBytes, _ = host.Memory()
		report.FreeDiskBytes, _ = host.FreeDisk(string(n.home))
		report.Tenants = n.tenants.deleted()
		return report
	}
}

// probes is for the kubelet and Prometheus, which have no certificate. So it names no tenant and no workspace.
func (n *node) probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		c, err := n.store.Client("")
		if err == nil {
			_, err = c.Daemon(r.Context())
		}
		verdict(w, err == nil, "the daemon does not answer")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		verdict(w, n.keeper.Joined() && n.tenants.isReady("") && n.front.closing.Err() == nil, "the node has yet to join the cluster, or is shutting down")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		counts, inTouch := n.keeper.Counts(), 0
		if n.keeper.InTouch() {
			inTouch = 1
		}
		free, _ := host.FreeDisk(string(n.home))
		for _, gauge := range []struct {
			name  string
			value int
		}{
			{"sbx_node_in_touch", inTouch}, {"sbx_node_workspaces", counts.All}, {"sbx_node_workspaces_running", counts.Running},
			{"sbx_node_workspaces_lasting", counts.Lasting}, {"sbx_node_workspaces_without_backup", counts.Unprotected},
			{"sbx_node_workspaces_troubled", counts.Troubled}, {"sbx_node_workspaces_moving", counts.Moving}, {"sbx_disk_free_bytes", int(free)},
		} {
			metrics.WriteGaugeUint64(w, gauge.name, uint64(gauge.value))
		}
		n.daemons.metrics.WritePrometheus(w)
		metrics.WriteProcMetrics(w)
	})
	return mux
}

func verdict(w http.ResponseWriter, ok bool, otherwise string) {
	if !ok {
		http.Error(w, otherwise, http.StatusServiceUnavailable)
	}
}
