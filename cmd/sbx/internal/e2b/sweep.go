package e2b

import (
	"context"
	"errors"
	"slices"
	"time"

	"sbx/pkg/api"
)

const sweepEvery = time.Minute

func (s *Server) keepSweeping() {
	var missing map[string]bool
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(sweepEvery):
		}
		s.archives.sweep()
		var err error
		if missing, err = s.sweep(s.ctx, missing); err != nil && s.ctx.Err() == nil {
			s.Log.Warn("could not tidy up the E2B API's sandboxes", "error", err)
		}
	}
}

// sweep brings the records up to date with what has happened to their workspaces. It forgets
// only those that were missing before too, since one list can miss a workspace that is being renamed.
func (s *Server) sweep(ctx context.Context, before map[string]bool) (missing map[string]bool, _ error) {
	records := s.sandboxes.all()
	if len(records) == 0 {
		return nil, nil
	}
	boxes, err := s.allSandboxes(ctx)
	if err != nil {
		return nil, err
	}
	removed, err := s.Client.Removed(ctx)
	if err != nil {
		return nil, err
	}
	missing = map[string]bool{}
	for _, r := range records {
		at := slices.IndexFunc(boxes, func(b sandbox) bool { return b.ID == r.ID })
		switch {
		case at >= 0 && (boxes[at].Name != r.Name || boxes[at].awaitsRetention()):
			err = errors.Join(err, s.inTurn(ctx, r.ID, func(box sandbox) error { return s.settle(ctx, box) }))
		case at >= 0 || slices.ContainsFunc(removed, func(w api.RemovedWorkspace) bool { return w.Name == r.Name }):
		case before[r.ID]:
			s.forget(r.ID)
		default:
			missing[r.ID] = true
		}
	}
	return missing, err
}

// awaitsRetention says that its timeout has paused it, which used the TTL up.
func (b sandbox) awaitsRetention() bool {
	return b.Retention != nil && *b.Retention <= maxSeconds && b.workspace.ExpiredAt != nil && b.workspace.ExpiresAt == nil &&
		b.workspace.OnExpire != api.ExpireDiscard // or else its owner has turned the retention off
}

func (s *Server) settle(ctx context.Context, box sandbox) (err error) {
	if box.awaitsRetention() {
		_, err = s.Client.SetTimers(ctx, box.Name, box.retention(box.pausedAt()))
	}
	return errors.Join(err, s.sandboxes.put(box.ID, box.record))
}
