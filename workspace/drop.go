package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// Drop deletes for good this host's copy of a workspace that another host carries on,
// and unless told otherwise its volumes. It looks for no unsaved work, and changes nothing in a store.
// No backup has the checkpoints, so they stay, as ordinary snapshots.
func (s *storage) Drop(ctx context.Context, name string, req api.DropRequest) error {
	check := func() (*workspace, error) {
		w, err := s.observe(name)
		if err == nil && (req.ID == "" || w.record.ID != req.ID) {
			err = problem.New(problem.Conflict, "the workspace named %s does not have the ID %.40q, and was left alone", name, req.ID).Next("`sbx info %s --json` has its ID", name)
		}
		return w, err
	}
	if _, err := check(); err != nil {
		return err
	}
	s.locks.interrupt(name)
	_, release, err := s.locks.lock(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	w, err := check()
	if err != nil {
		return err
	}
	if away := w.machine.Offloaded; away != nil {
		// A recall that failed has left a note.
		if err := os.Remove(s.unwantedPath(away.Address)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.snapshots.KeepCheckpoints(w.record.ID); err != nil {
		return err
	}
	moved := w.record.Volumes
	if req.KeepVolumes {
		if moved, err = nil, s.mendVolumeTags(w); err != nil {
			return err
		}
	}
	defer s.removal.auditRemoval(w, "another host has it")
	purge, err := s.machines.Retire(string(w.dir))
	if s.exists(name) {
		return err
	}
	// The volumes go before the slow part. One that a kill left here would pass for the one that has moved.
	purges := []func() error{purge}
	for _, mount := range moved {
		purge, failure := s.volumes.Retire(mount.Volume, s.machines.Retire)
		if purges = append(purges, purge); !problem.Is(failure, problem.NotFound) {
			err = errors.Join(err, failure)
		}
	}
	for _, purge := range purges {
		if purge != nil {
			err = errors.Join(err, purge())
		}
	}
	return err
}
