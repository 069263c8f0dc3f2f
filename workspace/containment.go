package workspace

import (
	"cmp"
	"context"

	"sbx/internal/problem"
	"sbx/internal/supervisor"
	"sbx/internal/units"
	"sbx/pkg/api"
)

// planContainment checks what a request asks for, and lays it over what its snapshot had.
func (m *Manager) planContainment(_ context.Context, req api.CreateRequest, r *record) error {
	c := req.Containment
	if c.AuditKeepMS < 0 || c.AuditKeepMS > units.MaxDuration.Milliseconds() {
		return problem.New(problem.Invalid, "an audit log cannot be kept for %d ms", c.AuditKeepMS).Next("use 0 for 30 days")
	}
	if req.From != "" {
		origin, _, err := m.snapshots.Inspect(req.From)
		if err != nil {
			return err
		}
		c.AuditKeepMS = cmp.Or(c.AuditKeepMS, origin.Containment.AuditKeepMS)
	}
	r.Containment = c
	return nil
}

// containment is for the supervisor of any guest that runs code on behalf of w.
func (m *Manager) containment(w *observed) supervisor.Containment {
	return supervisor.Containment{Audit: m.audit(w.name)}
}

// lastingContainment is what a snapshot may remember.
func (r record) lastingContainment() api.Containment { return r.Containment }
