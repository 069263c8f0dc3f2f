package workspace

import (
	"context"
	"os"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/audit"
	"sbx/pkg/api"
)

// audit gives a workspace's log, to record in.
func (s *stateDir) audit(name string) audit.Log { return audit.Of(s.home, name) }

// Audit passes on the events of the workspaces that have had this name, oldest
// first. With follow it goes on until ctx ends or the workspace is removed.
func (h *housekeeping) Audit(ctx context.Context, name string, since time.Time, follow bool, emit func([]api.AuditEvent) error) error {
	if names.CheckWorkspace(name) != nil {
		return names.NoWorkspace(name)
	}
	h.expireAudit(ctx, name)
	if !h.exists(name) && !h.audit(name).Exists() {
		return problem.New(problem.NotFound, "there is no workspace named %q, and no audit log is kept of one", name).Next("`sbx ls` lists the workspaces")
	}
	return h.audit(name).Follow(ctx, since, func() bool { return follow && (h.exists(name) || h.locks.busy(name)) }, emit)
}

// ExpireAudits deletes the logs of removed workspaces when they are due, and
// the values of secrets that nothing needs any more, until ctx ends. It also
// finishes the renames that a full disk held up.
func (h *housekeeping) ExpireAudits(ctx context.Context) {
	for ctx.Err() == nil {
		logs, _ := os.ReadDir(h.home.Audits()) // there may be none yet
		for _, log := range logs {
			h.expireAudit(ctx, log.Name())
		}
		h.containment.sweepSecrets()
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Minute):
			if err := h.finishRenames(ctx); err != nil {
				h.log.Warn("could not finish a rename", "error", err)
			}
		}
	}
}

func (h *housekeeping) expireAudit(ctx context.Context, name string) {
	log := h.audit(name)
	due := func() bool { return !h.exists(name) && log.Expired(time.Now()) }
	if !due() {
		return
	}
	// The lock keeps a new workspace from taking the name meanwhile.
	_, release, err := h.locks.lockUnless(ctx, name, func() bool { return h.exists(name) })
	if err != nil {
		return
	}
	defer release()
	if !due() {
		return
	}
	if err := os.RemoveAll(string(log)); err != nil {
		h.log.Warn("could not delete an old audit log", "name", name, "error", err)
	}
}
