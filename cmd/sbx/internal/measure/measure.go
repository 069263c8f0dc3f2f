// Package measure has the Prometheus metrics that a daemon and a router both give.
package measure

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/pkg/api"
)

// Requests counts a route's requests by status, and times them, under names that begin with prefix.
func Requests(set *metrics.Set, prefix, route string, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		began, seen := time.Now(), &statusSeen{w, http.StatusOK}
		defer func() {
			set.GetOrCreateCounter(fmt.Sprintf(`%s_requests_total{route=%q,status="%d"}`, prefix, route, seen.status)).Inc()
			set.GetOrCreatePrometheusHistogram(fmt.Sprintf(`%s_request_duration_seconds{route=%q}`, prefix, route)).UpdateDuration(began)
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

// NoteStatus is for an outcome that the reply's own status does not tell.
func NoteStatus(w http.ResponseWriter, status int) {
	switch w := w.(type) {
	case *statusSeen:
		w.status = status
	case interface{ Unwrap() http.ResponseWriter }:
		NoteStatus(w.Unwrap(), status)
	}
}

// WriteCounts writes how many workspaces are in each state, and how many sessions and snapshots there are.
func WriteCounts(w io.Writer, workspaces []api.Workspace, snapshots int) {
	states, sessions := map[api.State]uint64{}, 0
	for _, one := range workspaces {
		if states[one.State]++; one.Activity != nil {
			sessions += one.Activity.Sessions
		}
	}
	for _, state := range []api.State{api.Creating, api.Running, api.Paused, api.Stopped, api.Broken} {
		metrics.WriteGaugeUint64(w, fmt.Sprintf(`sbx_workspaces{state=%q}`, state), states[state])
	}
	metrics.WriteGaugeUint64(w, "sbx_sessions", uint64(sessions))
	metrics.WriteGaugeUint64(w, "sbx_snapshots", uint64(snapshots))
}
