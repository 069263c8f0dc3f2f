package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
)

// recoverState prepares the state directory and undoes whatever the last daemon left half done.
func (h *housekeeping) recoverState() error {
	for _, dir := range []string{h.home.Workspaces(), h.home.Snapshots(), h.home.Pending(), h.home.Scratch(), h.home.Bases(), h.home.Setups(), h.home.Volumes(), h.home.Pool(), h.home.Removed()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := durable.Sync(string(h.home), filepath.Dir(string(h.home))); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	h.pool.Recover()
	// What cannot be cleaned up must not keep the healthy workspaces from being served.
	if err := errors.Join(h.undoPending(), h.finishRemovals(), h.finishRenames(context.Background()), h.machines.Sweep()); err != nil {
		h.log.Error("recovery is incomplete", "error", err)
	}
	return nil
}

// undoPending removes the workspaces of creates and forks that never committed.
// Nobody was told of them, and no command could reach them.
func (h *housekeeping) undoPending() error {
	batches, err := os.ReadDir(h.home.Pending())
	if err != nil || len(batches) == 0 {
		return err
	}
	all, err := h.names()
	for _, name := range all {
		if r, readErr := readRecord(h.home.Workspace(name)); readErr == nil && h.pending(r) {
			h.log.Info("removing a workspace whose creation was interrupted", "name", name)
			err = errors.Join(err, h.machines.Delete(string(h.home.Workspace(name))))
		}
	}
	if err != nil {
		return err
	}
	for _, batch := range batches {
		err = errors.Join(err, os.Remove(h.batchFile(batch.Name())))
	}
	return err
}
