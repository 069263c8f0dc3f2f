package workspace

import (
	"context"
	"errors"
	"os"
	"syscall"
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
	// kept wakes [Manager.ExpireRemoved].
	kept chan struct{}
}

// Remove takes away a workspace in any state, ending what is being done to it. Unless it is
// forced, it refuses one that may hold unsaved work, and keeps the disk for [Manager.Undelete].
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
		// The look takes time, and the operations of a successor are not to be interrupted.
		if now, err := r.observeAgain(w); now == nil {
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
	if w, err = r.observeAgain(w); w == nil {
		return err
	}
	if _, noDisk := os.Stat(string(w.dir.Machine())); req.Force || w.record.Lease != "" || w.state == api.Creating || noDisk != nil {
		return r.discard(ctx, w, "")
	}
	return r.keepDisk(ctx, w)
}

// observeAgain is for after a wait. It gives nil and no error if the workspace
// has gone meanwhile, as when an interrupted create has removed it.
func (r *removal) observeAgain(before *workspace) (*workspace, error) {
	now, err := r.observe(before.name)
	switch {
	case err != nil:
		for _, name := range r.RenamedFrom(before.name) {
			if moved, err := readRecord(r.home.Workspace(name)); err == nil && moved.ID == before.record.ID {
				return nil, problem.New(problem.Conflict, "%s was renamed meanwhile, and was left alone", before.name).Next("remove it with `sbx rm %s`", name)
			}
		}
		return nil, nil
	case now.record.ID != before.record.ID:
		return nil, problem.New(problem.Conflict, "another workspace has taken the name %s meanwhile, and was left alone", before.name).
			Next("look at it with `sbx info %s`", before.name)
	}
	return now, nil
}

// keepDisk removes a workspace whose lock the caller has, so that it can be undeleted if there is room.
func (r *removal) keepDisk(ctx context.Context, w *workspace) error {
	if err := r.mendVolumeTags(w); err != nil {
		return err
	}
	r.makeRoom(ctx, 0)
	low := r.diskIsLow(r.home, 0)
	if low && w.state == api.Broken {
		// Nobody has looked into this one, so the kept disk is all that protects its work.
		return problem.New(problem.Conflict, "%s is broken, so sbx cannot tell whether it has unsaved work, and the host's disk is too full to keep it for `sbx undelete`", w.name).
			Next("free some space, or delete it for good with `sbx rm --force %s`", w.name)
	}
	// A guest can stall in a shutdown on a full disk. A paused one's memory may be all the room that is needed.
	if low && w.state != api.Paused && w.machine.Offloaded == nil {
		return r.discardForRoom(ctx, w)
	}
	k, err := r.setAside(ctx, w)
	if errors.Is(err, syscall.ENOSPC) && r.exists(w.name) {
		return r.discardForRoom(ctx, w) // even a directory's new entry can need a block
	}
	r.makeRoom(ctx, 0)
	r.auditRemoval(w, "")
	select {
	case r.kept <- struct{}{}:
	default:
	}
	if _, gone := os.Lstat(string(r.home.RemovedWorkspace(k.id()))); err == nil && gone != nil {
		progress.Notice(ctx, notKeptNotice, w.name)
	}
	return err
}

const notKeptNotice = "the host's disk is low, so %s was deleted for good"

func (r *removal) discardForRoom(ctx context.Context, w *workspace) error {
	err := r.discard(ctx, w, "")
	if err == nil {
		progress.Notice(ctx, notKeptNotice, w.name)
	}
	return err
}

// flushLimit is how long a removal waits for a guest to put its disks in order.
const flushLimit = 30 * time.Second

// discard deletes for good a workspace whose lock the caller has. What it has written to a volume is to last, so that is flushed first.
func (r *removal) discard(ctx context.Context, w *workspace, why string) error {
	if err := r.mendVolumeTags(w); err != nil {
		return err
	}
	if len(w.record.Volumes) > 0 {
		limited, cancel := timeouts.Within(context.WithoutCancel(ctx), flushLimit)
		defer cancel()
		if err := r.supervisors.Stop(limited, w.dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
			progress.Notice(ctx, "%s did not shut down, so its volumes have only what it had synced: %v", w.name, err)
		}
	}
	defer r.auditRemoval(w, why)
	return r.deleteWithOffload(w.dir)
}

// auditRemoval also lets go of what the workspace held. It does nothing if the workspace is still there. The caller has its lock.
func (r *removal) auditRemoval(w *workspace, why string) {
	if r.exists(w.name) {
		return
	}
	r.forwarders.end(w.name)
	r.renamed.Delete(w.name)
	r.containment.sweepSecrets()
	log := r.audit(w.name)
	log.Record(api.AuditEvent{Kind: api.AuditRemoved, Detail: why})
	if err := log.Keep(time.Duration(w.record.Containment.AuditKeepMS) * time.Millisecond); err != nil {
		r.log.Warn("could not set how long an audit log is kept", "name", w.name, "error", err)
	}
}
