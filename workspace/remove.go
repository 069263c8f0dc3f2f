package workspace

import (
	"context"
	"errors"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// removal deletes workspaces, on request or when their lease ends.
type removal struct {
	*stateDir
	power       *power
	containment *containment
	leases      leases
}

// Remove deletes a workspace in any state, ending what is being done to it.
// Unless it is forced, it refuses one that may hold uncommitted or unpushed work.
func (r *removal) Remove(ctx context.Context, name string, req api.RemoveRequest) error {
	w, err := r.observe(name)
	if err != nil {
		return err
	}
	// It only looks broken, and an older sbx on the PATH should not cost anyone their work.
	if errors.Is(w.damage, durable.ErrNewer) && !req.Force {
		return problem.New(problem.Conflict, "%s needs a newer sbx, and is not broken: %v", name, w.damage).Next("upgrade sbx, or delete it all the same with `sbx rm --force %s`", name)
	}
	if !req.Force {
		if err := r.refuseUnsaved(ctx, w); err != nil {
			return err
		}
	}
	r.locks.interrupt(name)
	_, release, err := r.locks.lock(ctx, name)
	if err != nil {
		return err
	}
	// The name is not free until its supervisor, which knows it by path, is dead.
	defer release()
	if !r.exists(name) {
		return nil // an interrupted create has removed it
	}
	return r.discard(ctx, w, "")
}

// flushLimit is how long a removal waits for a guest to put its volumes in order.
const flushLimit = 30 * time.Second

// discard deletes a workspace whose lock the caller has. What it has written to a volume is to last, so that is flushed first.
func (r *removal) discard(ctx context.Context, w *workspace, why string) error {
	if len(w.record.Volumes) > 0 {
		limited, cancel := timeouts.Within(context.WithoutCancel(ctx), flushLimit)
		defer cancel()
		if err := r.supervisors.Stop(limited, w.dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
			progress.Notice(ctx, "%s did not shut down, so its volumes have only what it had synced: %v", w.name, err)
		}
	}
	defer r.auditRemoval(w, why)
	return r.machines.Delete(string(w.dir))
}

// auditRemoval does nothing if the workspace is still there. The caller has its lock.
func (r *removal) auditRemoval(w *workspace, why string) {
	if r.exists(w.name) {
		return
	}
	r.containment.sweepSecrets()
	log := r.audit(w.name)
	log.Record(api.AuditEvent{Kind: api.AuditRemoved, Detail: why})
	if err := log.Keep(time.Duration(w.record.Containment.AuditKeepMS) * time.Millisecond); err != nil {
		r.log.Warn("could not set how long an audit log is kept", "name", w.name, "error", err)
	}
}
