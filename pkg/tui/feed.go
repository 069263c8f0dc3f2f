package tui

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	reconnectDelay = time.Second
	// forwardsStep is how often the forwards are listed, of which the daemon sends no events.
	forwardsStep = 2 * time.Second
)

// A world is what the events so far add up to. What it points to is never changed.
type world struct {
	workspaces map[string]*api.Workspace
	snapshots  map[string]*api.Snapshot
	// workloads has that of a paused workspace only if it was seen running.
	workloads map[string]*api.Workload
	forwards  []api.Forward
	synced    bool
	// lost is why the stream has ended, until the next is synced.
	lost error
}

func newWorld() world {
	return world{workspaces: map[string]*api.Workspace{}, snapshots: map[string]*api.Snapshot{}, workloads: map[string]*api.Workload{}}
}

func (w *world) apply(e api.Event) {
	switch {
	case e.Type == api.EventWorkspace && e.Workspace != nil:
		if w.workspaces[e.Name] = e.Workspace; e.Workspace.State != api.Running && e.Workspace.State != api.Paused {
			delete(w.workloads, e.Name)
		}
	case e.Type == api.EventWorkload && e.Workload != nil:
		w.workloads[e.Name] = e.Workload
	case e.Type == api.EventWorkspaceRemoved:
		delete(w.workspaces, e.Name)
		delete(w.workloads, e.Name)
	case e.Type == api.EventSnapshot && e.Snapshot != nil:
		w.snapshots[e.Name] = e.Snapshot
	case e.Type == api.EventSnapshotRemoved:
		delete(w.snapshots, e.Name)
	case e.Type == api.EventSynced:
		w.synced = true
	}
}

// remember takes from an earlier world the workloads that a new stream cannot tell of.
func (w *world) remember(earlier world) {
	for name, workload := range earlier.workloads {
		now, then := w.workspaces[name], earlier.workspaces[name]
		if now != nil && then != nil && now.State == api.Paused && now.CreatedAt.Equal(then.CreatedAt) {
			w.workloads[name] = workload
		}
	}
}

// A feed follows the daemon's events, across its restarts.
type feed struct {
	stop context.CancelFunc

	mu       sync.Mutex
	world    world
	forwards []api.Forward
	changed  bool
}

func follow(ctx context.Context, c *client.Client, earlier world, news bell) *feed {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{stop: cancel, world: earlier, forwards: earlier.forwards}
	go f.followForwards(ctx, c, news)
	go func() {
		for ctx.Err() == nil {
			// The old picture stays up until the new one is whole.
			next := newWorld()
			for event, err := range c.Events(ctx, api.EventsRequest{Measure: true}) {
				f.mu.Lock()
				if event.Type == api.EventSynced {
					next.remember(f.world)
				}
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

func (f *feed) followForwards(ctx context.Context, c *client.Client, news bell) {
	for ; ctx.Err() == nil; time.Sleep(forwardsStep) {
		// The stream tells of a daemon that has gone, and an older one has no forwards.
		forwards, _ := c.Forwards(ctx)
		f.mu.Lock()
		if !slices.Equal(forwards, f.forwards) {
			f.forwards, f.changed = forwards, true
			news.ring()
		}
		f.mu.Unlock()
	}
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
	w.workspaces, w.snapshots, w.workloads, w.forwards = maps.Clone(w.workspaces), maps.Clone(w.snapshots), maps.Clone(w.workloads), f.forwards
	return w, true
}
