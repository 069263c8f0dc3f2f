package workspace

import (
	"context"
	"os"
	"time"

	"sbx/internal/audit"
	"sbx/internal/names"
	"sbx/internal/problem"
	"sbx/pkg/api"
)

// audit gives a workspace's log, to record in.
func (m *Manager) audit(name string) audit.Log { return audit.Of(m.home, name) }

func (m *Manager) auditCreation(w *observed) {
	e := api.AuditEvent{Kind: api.AuditCreated}
	if w.record.Parent != "" {
		e.Detail = "as a fork of " + w.record.Parent
		m.audit(w.record.Parent).Record(api.AuditEvent{Kind: api.AuditForked, Target: w.name})
	} else if w.record.Snapshot != "" {
		e.Detail = "from the snapshot " + w.record.Snapshot
	}
	m.audit(w.name).Record(e)
	m.auditPolicy(w)
}

// auditRemoval does nothing if the workspace is still there. The caller has its turn.
func (m *Manager) auditRemoval(w *observed, why string) {
	if m.exists(w.name) {
		return
	}
	m.sweepSecrets()
	log := m.audit(w.name)
	log.Record(api.AuditEvent{Kind: api.AuditRemoved, Detail: why})
	if err := log.Keep(time.Duration(w.record.Containment.AuditKeepMS) * time.Millisecond); err != nil {
		m.log.Warn("could not set how long an audit log is kept", "name", w.name, "error", err)
	}
}

// Audit passes on the events of the workspaces that have had this name, oldest
// first. With follow it goes on until ctx ends or the workspace is removed.
func (m *Manager) Audit(ctx context.Context, name string, since time.Time, follow bool, emit func([]api.AuditEvent) error) error {
	if names.CheckWorkspace(name) != nil {
		return notFound(name)
	}
	m.expireAudit(ctx, name)
	if !m.exists(name) && !m.audit(name).Exists() {
		return problem.New(problem.NotFound, "there is no workspace named %q, and no audit log is kept of one", name).Next("`sbx ls` lists the workspaces")
	}
	return m.audit(name).Follow(ctx, since, func() bool { return follow && (m.exists(name) || m.turns.busy(name)) }, emit)
}

// busy reports whether an operation on name is under way.
func (t *turns) busy(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queues[name]) > 0
}

// ExpireAudits deletes the logs of removed workspaces when they are due, and
// the values of secrets that nothing needs any more, until ctx ends.
func (m *Manager) ExpireAudits(ctx context.Context) {
	for ctx.Err() == nil {
		logs, _ := os.ReadDir(m.home.Audits()) // there may be none yet
		for _, log := range logs {
			m.expireAudit(ctx, log.Name())
		}
		m.sweepSecrets()
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Minute):
		}
	}
}

func (m *Manager) expireAudit(ctx context.Context, name string) {
	log := m.audit(name)
	due := func() bool { return !m.exists(name) && log.Expired(time.Now()) }
	if !due() {
		return
	}
	// The turn keeps a new workspace from taking the name meanwhile.
	_, release, err := m.turns.takeUnless(ctx, name, func() bool { return m.exists(name) })
	if err != nil {
		return
	}
	defer release()
	if !due() {
		return
	}
	if err := os.RemoveAll(string(log)); err != nil {
		m.log.Warn("could not delete an old audit log", "name", name, "error", err)
	}
}
