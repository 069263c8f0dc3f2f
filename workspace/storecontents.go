package workspace

import (
	"cmp"
	"context"
	"slices"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/workspace/internal/layerstore"
)

// ListStored describes what a store holds, damaged things too, oldest first.
func (s *storage) ListStored(ctx context.Context, req api.ListStoredRequest) ([]api.Stored, error) {
	if !slices.Contains([]string{"", api.StoredSnapshot, api.StoredBackup, api.StoredOffload}, req.Kind) {
		return nil, problem.New(problem.Invalid, "a store holds nothing of the kind %.40q", req.Kind).Next("choose snapshot, backup or offload")
	}
	if req.WorkspaceID != "" && names.CheckSnapshot(req.WorkspaceID) != nil {
		return nil, problem.New(problem.Invalid, "%.200q is not the ID of a workspace", req.WorkspaceID).Next("`sbx info NAME --json` has that")
	}
	store, err := s.stores.openNamed(ctx, req.Store)
	if err != nil {
		return nil, err
	}
	var snapshots, copies []layerstore.Address
	if req.WorkspaceID == "" {
		snapshots, err = store.Snapshots(ctx)
	}
	if err == nil && req.Kind != api.StoredSnapshot {
		copies, err = store.Copies(ctx, req.WorkspaceID)
	}
	if err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(slices.Concat(snapshots, copies), func(at layerstore.Address) bool { return req.Kind != "" && at.Kind() != req.Kind })
	list := []api.Stored{}
	err = store.ReadEach(ctx, wanted, func(at layerstore.Address, m *layerstore.Manifest, err error) error {
		var a about
		if err == nil {
			a, err = readAbout(at, m)
		}
		if err != nil {
			list = append(list, api.Stored{Address: at.String(), Kind: at.Kind(), WorkspaceID: at.WorkspaceID(), Problem: err.Error()})
		} else {
			list = append(list, a.stored(at, m))
		}
		return nil
	})
	slices.SortFunc(list, func(a, b api.Stored) int {
		return cmp.Or(a.TakenAt.Compare(b.TakenAt), cmp.Compare(a.Address, b.Address))
	})
	return list, err
}

// RemoveStored deletes an exported snapshot or a backup. A backup that has gone already is no error.
func (s *storage) RemoveStored(ctx context.Context, req api.RemoveStoredRequest) error {
	at, err := s.stores.address(req.Address)
	if err != nil {
		return err
	}
	store, err := s.stores.open(ctx, at.Place)
	if err != nil {
		return err
	}
	switch at.Kind() {
	case api.StoredSnapshot:
		// A misspelt name must not pass for a removal.
		if has, err := store.Has(ctx, at); !has {
			return cmp.Or[error](err, problem.New(problem.NotFound, "there is nothing at %s", at).Next("`sbx store ls %s` lists what is there", at.Place))
		}
	case api.StoredOffload:
		if needed, _ := s.offloadsInUse(); needed[at.String()] != "" {
			return problem.New(problem.Conflict, "%s is the only copy of the workspace %s", at, needed[at.String()]).Next("`sbx rm --force %s` deletes both", needed[at.String()])
		}
		if !req.Force {
			return problem.New(problem.Conflict, "%s may be the only copy of a workspace that another host has offloaded", at).Next("if that host is gone for good, add --force")
		}
	}
	return store.Remove(ctx, at)
}

// PruneStore deletes the layers that nothing in a store needs.
func (s *storage) PruneStore(ctx context.Context, req api.StoreRequest) (api.Pruned, error) {
	store, err := s.stores.openNamed(ctx, req.Store)
	if err != nil {
		return api.Pruned{}, err
	}
	s.deleteUnwanted(ctx)
	freed, err := store.Prune(ctx)
	if err == nil && req.Store == "" {
		var more int64
		more, err = s.pruneLibrary(ctx)
		freed += more
	}
	return api.Pruned{FreedBytes: freed}, err
}
