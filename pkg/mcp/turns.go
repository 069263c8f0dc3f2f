package mcp

import (
	"context"
	"sync"
)

// turns lets one call at a time work on each workspace, and holds up no other's.
type turns struct {
	mu sync.Mutex
	// taken has a channel for each workspace that is in use, which is closed when it is free.
	taken map[string]chan struct{}
}

func (t *turns) take(ctx context.Context, workspace string) (release func(), _ error) {
	for {
		t.mu.Lock()
		freed, busy := t.taken[workspace]
		if !busy {
			break
		}
		t.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	defer t.mu.Unlock()
	if t.taken == nil {
		t.taken = map[string]chan struct{}{}
	}
	t.taken[workspace] = make(chan struct{})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.taken[workspace])
		delete(t.taken, workspace)
	}, nil
}
