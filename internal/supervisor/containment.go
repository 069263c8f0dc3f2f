package supervisor

import (
	"sbx/internal/audit"
	"sbx/pkg/api"
)

// Containment is what a supervisor holds its guest to. The zero value suits a
// guest in which no user's code runs.
type Containment struct {
	// Audit is where any code in the supervisor records events.
	Audit audit.Log
}

// auditStart comes before the guest runs, and before the trace of a crash is overwritten.
func (s *supervisor) auditStart(restored bool) {
	switch {
	case restored:
		s.Audit.Record(api.AuditEvent{Kind: api.AuditResumed})
	case Crashed(s.Dir):
		s.Audit.Record(api.AuditEvent{Kind: api.AuditBooted, Detail: "after a crash"})
	default:
		s.Audit.Record(api.AuditEvent{Kind: api.AuditBooted})
	}
}

func (s *supervisor) auditEnd(how string) { s.Audit.Record(api.AuditEvent{Kind: api.AuditKind(how)}) }
