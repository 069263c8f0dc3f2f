package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/layerstore"
	"sbx/workspace/internal/supervisorapi"
)

// lastBackup is enough to tell that a workspace has not changed since.
type lastBackup struct {
	api.Stored
	// Files and Settings are digests. DiskVersion is set for a backup of a running disk.
	Files       string `json:"files"`
	Settings    string `json:"settings"`
	DiskVersion string `json:"disk_version,omitempty"`
}

// readLastBackup takes a damaged record for none, which costs only a manifest.
func readLastBackup(dir layout.Workspace) (last lastBackup) {
	if durable.ReadRecord(dir.Backup(), format, &last) != nil {
		return lastBackup{}
	}
	return last
}

// settingsDigest leaves out what follows from the files or the clock.
func (a about) settingsDigest() string {
	c := *a.Workspace
	c.Git = checkouts.State{}
	text, _ := json.Marshal([]any{a.Name, a.Machine, c}) // they were read from JSON
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// A backupJob is what is settled under the workspace's lock. The rest is done without it.
type backupJob struct {
	store      reached
	about      about
	last, next lastBackup
	// like is the manifest with the most layers in common.
	like layerstore.Address
	// Either captured or manifest is set, unless the disk has not changed.
	captured layout.Machine
	manifest *layerstore.Manifest
}

// Backup copies a workspace in any state to a store, under a new address unless nothing has changed. It never deletes an earlier one.
func (s *storage) Backup(ctx context.Context, name string, req api.BackupRequest) (sent api.Sent, _ error) {
	if _, err := s.observe(name); err != nil {
		return sent, err
	}
	store, err := s.stores.openNamed(ctx, req.Store)
	if err != nil {
		return sent, err
	}
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return sent, err
	}
	defer release()
	job := &backupJob{store: store, last: readLastBackup(s.home.Workspace(name))}
	// Asked first, so that no guest is captured for a store that is away.
	last, _ := layerstore.ParseAddress(job.last.Address)
	if last.Place != store.Place {
		job.last = lastBackup{}
	} else if has, err := store.Has(ctx, last); err != nil {
		return sent, err
	} else if job.like = last; !has || req.Verify {
		job.last = lastBackup{}
	} else if !req.DiskOnly && !hasEveryLayer(ctx, store.Store, last) {
		// The host may drop its copy after a whole backup, which therefore takes no earlier one's word for a layer.
		job.last, job.like = lastBackup{}, layerstore.Address{}
	}
	err = s.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		defer s.locks.admitSessions(name)()
		return s.captureForBackup(ctx, w, req.DiskOnly, job, layout.Snapshot(scratch).Machine())
	})
	if err != nil {
		return sent, err
	}
	if sent, err = s.sendBackup(ctx, job, req.Verify); err != nil {
		return sent, err
	}
	job.next.Stored = sent.Stored
	// The backup stands whatever has become of the workspace meanwhile.
	_ = s.withLock(ctx, name, func(_ context.Context, w *workspace) error {
		if w.record.ID != sent.WorkspaceID || readLastBackup(w.dir).TakenAt.After(sent.TakenAt) {
			return nil
		}
		return durable.WriteRecord(w.dir.Backup(), format, job.next)
	})
	return sent, nil
}

func hasEveryLayer(ctx context.Context, store layerstore.Store, at layerstore.Address) bool {
	m, err := store.Read(ctx, at)
	return err == nil && store.Check(ctx, m) == nil
}

func (s *storage) captureForBackup(ctx context.Context, w *workspace, diskOnly bool, job *backupJob, dst layout.Machine) error {
	// The time comes first, so that all that was written before it is in the backup.
	job.about = s.aboutWorkspace(w, time.Now())
	job.next.Settings = job.about.settingsDigest()
	if away := w.machine.Offloaded; away != nil {
		if at, _ := layerstore.ParseAddress(away.Address); at.Place == job.store.Place {
			_, _, m, err := s.readOffload(ctx, away)
			if err != nil {
				return err
			}
			before, err := readAbout(at, m)
			if job.manifest, job.like = m, at; away.Memory {
				job.about.Fingerprint = before.Fingerprint
			}
			return err
		}
	}
	capture := s.power.capture
	if diskOnly && w.state == api.Running {
		version, err := s.supervisors.DiskVersion(ctx, w.dir)
		if err != nil && !errors.Is(err, supervisorapi.ErrGone) {
			return err
		}
		job.next.DiskVersion, capture = version, s.power.captureDisk
		if version != "" && version == job.last.DiskVersion && job.next.Settings == job.last.Settings {
			return nil
		}
	}
	job.captured = dst
	return capture(ctx, w, dst)
}

func (s *storage) sendBackup(ctx context.Context, job *backupJob, verify bool) (sent api.Sent, err error) {
	m := job.manifest
	if job.captured != "" {
		if m, err = s.describeCapture(ctx, job.captured, &job.about); err != nil {
			return sent, err
		}
	}
	if job.next.Files = job.last.Files; m != nil {
		job.next.Files = m.Contents()
	}
	if job.next.Files == job.last.Files && job.next.Settings == job.last.Settings {
		sent = api.Sent{Stored: job.last.Stored, Unchanged: true}
		sent.TakenAt = job.about.TakenAt
		return sent, nil
	}
	if err := s.seal(m, job.about); err != nil {
		return sent, err
	}
	at := job.store.NewCopy(job.about.Workspace.Record.ID, api.StoredBackup)
	n, err := layerstore.Send{Store: job.store.Store, Manifest: m, Dir: job.captured, Like: job.like, Verify: verify, Step: "Backing up " + job.about.Name}.To(ctx, at)
	if err != nil {
		return sent, err
	}
	return api.Sent{Stored: job.about.stored(at, m), SentBytes: n}, nil
}
