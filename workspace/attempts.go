package workspace

import (
	"context"
	"slices"

	"sbx/internal/base/attempt"
	"sbx/pkg/api"
)

// FindWorkspaces describes those that the create or fork of the attempt in ctx made, in its order.
func (l *listing) FindWorkspaces(ctx context.Context) (made []api.Workspace, _ error) {
	all, err := l.names()
	for _, name := range all {
		if r, err := readRecord(l.home.Workspace(name)); err != nil || r.Batch != attempt.ID(ctx) || l.pending(r) {
			continue
		}
		if info, err := l.describe(name); err == nil {
			made = append(made, info)
		}
	}
	slices.SortStableFunc(made, func(a, b api.Workspace) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return made, err
}

// FindRestore gives the result of the attempt in ctx, if that got as far as replacing the workspace's machine.
func (s *snapshotting) FindRestore(ctx context.Context, name string) (result api.Restored, found bool, err error) {
	w, err := s.observe(name)
	if err != nil || w.machine.RestoredBy == "" || w.machine.RestoredBy != attempt.ID(ctx) {
		return result, false, nil // a repeat of the restore says what is wrong
	}
	if result.Kept, _, err = s.snapshots.Find(ctx); err == nil {
		result.Workspace, err = s.describe(name)
	}
	return result, true, err
}

// FindVolume describes the volume that the attempt in ctx made.
func (m *Manager) FindVolume(ctx context.Context, name string) (_ api.Volume, found bool) {
	return m.volumes.Find(name, attempt.ID(ctx))
}
