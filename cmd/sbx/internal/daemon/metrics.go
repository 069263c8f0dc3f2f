package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

// measured counts a route's requests by status, and times them.
func (d *daemon) measured(route string, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		began, seen := time.Now(), &statusSeen{w, http.StatusOK}
		defer func() {
			d.metrics.GetOrCreateCounter(fmt.Sprintf(`sbx_requests_total{route=%q,status="%d"}`, route, seen.status)).Inc()
			d.metrics.GetOrCreatePrometheusHistogram(fmt.Sprintf(`sbx_request_duration_seconds{route=%q}`, route)).UpdateDuration(began)
		}()
		serve(seen, r)
	}
}

type statusSeen struct {
	http.ResponseWriter
	status int
}

func (s *statusSeen) WriteHeader(status int) {
	s.status = status
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusSeen) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// noteStatus is for an outcome that the reply's own status does not tell.
func noteStatus(w http.ResponseWriter, status int) {
	if discreet, ok := w.(*discreetWriter); ok {
		w = discreet.ResponseWriter
	}
	if seen, ok := w.(*statusSeen); ok {
		seen.status = status
	}
}

func (d *daemon) writeMetrics(_ *call, w io.Writer) error {
	all, err := d.workspaces.List()
	snapshots, snapshotsErr := d.workspaces.Snapshots().List()
	free, freeErr := host.FreeDisk(string(d.home))
	if err := errors.Join(err, snapshotsErr, freeErr); err != nil {
		return err
	}
	states, sessions := map[api.State]uint64{}, 0
	for _, w := range all {
		if states[w.State]++; w.Activity != nil {
			sessions += w.Activity.Sessions
		}
	}
	var text bytes.Buffer
	for _, state := range []api.State{api.Creating, api.Running, api.Paused, api.Stopped, api.Broken} {
		metrics.WriteGaugeUint64(&text, fmt.Sprintf(`sbx_workspaces{state=%q}`, state), states[state])
	}
	metrics.WriteGaugeUint64(&text, "sbx_sessions", uint64(sessions))
	metrics.WriteGaugeUint64(&text, "sbx_snapshots", uint64(len(snapshots)))
	metrics.WriteGaugeUint64(&text, "sbx_pool_guests", uint64(d.workspaces.PoolSize()))
	d.writeUsageMetrics(&text)
	d.metrics.WritePrometheus(&text)
	if d.tenant == "" {
		metrics.WriteGaugeUint64(&text, "sbx_disk_free_bytes", uint64(free))
		metrics.WriteProcMetrics(&text)
	}
	_, err = text.WriteTo(w)
	return err
}
