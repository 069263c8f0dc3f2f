package mcp

import (
	"cmp"
	"context"
	"sync"

	"sbx/internal/base/problem"
)

// snapshotsEach is how many snapshots the agent may have for each workspace that it may have.
const snapshotsEach = 10

// growth is what is being made. It counts towards the limits, so that a slow create need hold up no other call.
type growth struct {
	mu                    sync.Mutex
	workspaces, snapshots int
	// settled, unless it is nil, is closed when some of that is made or has failed.
	settled chan struct{}
}

// grow runs do unless that many more workspaces and snapshots would be too many.
func (s *server) grow(ctx context.Context, workspaces, snapshots int, do func() error) error {
	for {
		settled, err := s.claim(ctx, workspaces, snapshots)
		if err == nil {
			defer s.growth.settle(workspaces, snapshots)
			return do()
		}
		if settled == nil {
			return err
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// claim gives a channel with a refusal that is not final, as what is being made may be listed already, or may fail.
func (s *server) claim(ctx context.Context, workspaces, snapshots int) (settled <-chan struct{}, _ error) {
	g := &s.growth
	g.mu.Lock()
	defer g.mu.Unlock()
	have, err := s.workspaces(ctx)
	kept, keptErr := s.snapshots(ctx)
	if g.workspaces+g.snapshots > 0 {
		if g.settled == nil {
			g.settled = make(chan struct{})
		}
		settled = g.settled
	}
	switch {
	case err != nil || keptErr != nil:
		return nil, cmp.Or(err, keptErr)
	case workspaces > 0 && workspaces > s.MaxWorkspaces-len(have)-g.workspaces:
		return settled, problem.New(problem.Conflict, "there are %d workspaces, and the limit is %d", len(have), s.MaxWorkspaces).Next("delete some with remove")
	case snapshots > 0 && (len(kept)+g.snapshots)/snapshotsEach >= s.MaxWorkspaces:
		return settled, problem.New(problem.Conflict, "there are %d snapshots, which is the limit", len(kept)).Next("delete some with remove_snapshot")
	}
	g.workspaces, g.snapshots = g.workspaces+workspaces, g.snapshots+snapshots
	return nil, nil
}

func (g *growth) settle(workspaces, snapshots int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.workspaces, g.snapshots = g.workspaces-workspaces, g.snapshots-snapshots; g.settled != nil {
		close(g.settled)
		g.settled = nil
	}
}
