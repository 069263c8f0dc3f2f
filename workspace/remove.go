package workspace

import (
	"context"
	"errors"

	"sbx/internal/durable"
	"sbx/internal/problem"
	"sbx/pkg/api"
)

// Remove deletes a workspace in any state, ending what is being done to it.
// Unless it is forced, it refuses one that may hold uncommitted or unpushed work.
func (m *Manager) Remove(ctx context.Context, name string, req api.RemoveRequest) error {
	w, err := m.observe(name)
	if err != nil {
		return err
	}
	// It only looks broken, and an older sbx on the PATH should not cost anyone their work.
	if errors.Is(w.damage, durable.ErrNewer) && !req.Force {
		return problem.New(problem.Conflict, "%s is not broken: %v", name, w.damage).Next("upgrade sbx, or delete it all the same with `sbx rm --force %s`", name)
	}
	if !req.Force {
		if err := m.refuseUnsaved(ctx, w); err != nil {
			return err
		}
	}
	m.turns.interrupt(name)
	_, release, err := m.turns.take(ctx, name)
	if err != nil {
		return err
	}
	// The name is not free until its supervisor, which knows it by path, is dead.
	defer release()
	if !m.exists(name) {
		return nil // an interrupted create has removed it
	}
	return m.discard(ctx, w, "")
}
