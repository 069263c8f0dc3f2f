package tui

import (
	"context"
	"maps"
	"sync"
	"time"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

const reconnectDelay = time.Second

// A world is what the events so far add up to. What it points to is never changed.
type world struct {
	workspaces map[string]*api.Workspace
	snapshots  map[string]*api.Snapshot
	synced     bool
	// lost is why the stream has ended, until the next is synced.
	lost error
}

func newWorld() world {
	return world{workspaces: map[string]*api.Workspace{}, snapshots: map[string]*api.Snapshot{}}
}

func (w *world) apply(e api.Event) {
	switch {
	case e.Type == api.EventWorkspace && e.Workspace != nil:
		w.workspaces[e.Name] = e.Workspace
	case e.Type == api.EventWorkspaceRemoved:
		delete(w.workspaces, e.Name)
	case e.Type == api.EventSnapshot && e.Snapshot != nil:
		w.snapshots[e.Name] = e.Snapshot
	case e.Type == api.EventSnapshotRemoved:
		delete(w.snapshots, e.Name)
	case e.Type == api.EventSynced:
		w.synced = true
	}
}

// A feed follows the daemon's events, across its restarts.
type feed struct {
	stop context.CancelFunc

	mu      sync.Mutex
	world   world
	changed bool
}

func follow(ctx context.Context, c *client.Client, news bell) *feed {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{stop: cancel}
	go func() {
		for ctx.Err() == nil {
			// The old picture stays up until the new one is whole.
			next := newWorld()
			for event, err := range c.Events(ctx, api.EventsRequest{Measure: true}) {
				f.mu.Lock()
				if next.apply(event); next.synced {
					f.world, f.changed = next, true
				}
				if err != nil {
					f.world.lost, f.changed = err, true
				}
				f.mu.Unlock()
				news.ring()
			}
			time.Sleep(reconnectDelay)
		}
	}()
	return f
}

// take gives the world if it has changed.
func (f *feed) take() (world, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.changed {
		return world{}, false
	}
	f.changed = false
	w := f.world
	w.workspaces, w.snapshots = maps.Clone(w.workspaces), maps.Clone(w.snapshots)
	return w, true
}
