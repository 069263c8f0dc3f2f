package workspace

import (
	"context"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/state/workload"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

const (
	eventStep = 200 * time.Millisecond
	// fullScan is how often even what seems untouched is read again.
	fullScan = 15 * time.Second
	// mtimeSlack allows for file systems that keep coarse times.
	mtimeSlack = 2 * time.Second
)

// A watcher turns scans of the state directory into events. Supervisors pause
// and crash without telling the daemon, so scanning is what misses nothing.
type watcher struct {
	stateDir   *stateDir
	measure    bool
	workspaces map[string]*watched
	snapshots  map[string]api.Snapshot
	// snapshotDir changes with each snapshot that comes or goes.
	snapshotDir freshness
	events      []api.Event
}

type watched struct {
	info    api.Workspace
	dir     freshness
	askedAt time.Time
	// workload is the one that was last sent.
	workload *api.Workload
	// unanswered counts the requests to be measured that have failed in a row.
	unanswered atomic.Uint32
}

// freshness tells with one stat whether a directory must be read again.
type freshness struct{ modified, readAt time.Time }

func (f *freshness) stale(dir string) bool {
	info, err := os.Lstat(dir)
	if err != nil {
		return true
	}
	if info.ModTime().Equal(f.modified) && f.readAt.Sub(f.modified).Abs() > mtimeSlack && time.Since(f.readAt) < fullScan {
		return false
	}
	f.modified, f.readAt = info.ModTime(), time.Now()
	return true
}

// Events passes send the present state and then its changes, until ctx ends or
// send fails. It waits for no operation and no guest, and a slow send only merges changes.
func (l *listing) Events(ctx context.Context, req api.EventsRequest, send func([]api.Event) error) error {
	w := &watcher{stateDir: l.stateDir, measure: req.Measure, workspaces: map[string]*watched{}}
	for first := true; ; first = false {
		w.events = nil
		if err := w.scanSnapshots(); err != nil {
			return err
		}
		if err := w.scanWorkspaces(ctx); err != nil {
			return err
		}
		if first {
			w.add(api.Event{Type: api.EventSynced})
		}
		if len(w.events) > 0 {
			if err := send(w.events); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(eventStep):
		}
	}
}

func (w *watcher) add(e api.Event) {
	e.Time = time.Now().UTC()
	w.events = append(w.events, e)
}

func (w *watcher) scanWorkspaces(ctx context.Context) error {
	all, err := w.stateDir.names()
	if err != nil {
		return err
	}
	for name := range w.workspaces {
		if _, found := slices.BinarySearch(all, name); !found {
			w.forget(name)
		}
	}
	for _, name := range all {
		w.scanWorkspace(ctx, name)
	}
	return nil
}

func (w *watcher) forget(name string) {
	if w.workspaces[name] != nil {
		delete(w.workspaces, name)
		w.add(api.Event{Type: api.EventWorkspaceRemoved, Name: name})
	}
}

func (w *watcher) scanWorkspace(ctx context.Context, name string) {
	dir, seen := w.stateDir.home.Workspace(name), w.workspaces[name]
	if seen == nil {
		seen = &watched{}
	}
	atRest := seen.info.State == api.Paused || seen.info.State == api.Stopped
	if !seen.dir.stale(string(dir)) && atRest {
		return
	}
	info, err := w.stateDir.describe(name)
	if err != nil {
		w.forget(name)
		return
	}
	if before := seen.info.CreatedAt; !before.IsZero() && !info.CreatedAt.IsZero() && !before.Equal(info.CreatedAt) {
		w.forget(name) // another has taken its name
	}
	if w.workspaces[name] = seen; differs(seen.info, info) {
		seen.info = info
		w.add(api.Event{Type: api.EventWorkspace, Name: name, Workspace: &info})
	}
	if info.State != api.Running {
		seen.askedAt, seen.workload = time.Time{}, nil
	} else if w.measure {
		seen.keepMeasured(ctx, w.stateDir.supervisors, dir)
		if now := workload.Read(dir); now != nil && !reflect.DeepEqual(now, seen.workload) {
			seen.workload = now
			w.add(api.Event{Type: api.EventWorkload, Name: name, Workload: now})
		}
	}
}

// keepMeasured asks a stuck supervisor less and less often. Each request stays
// in its socket's queue, and a full queue would keep it from being found and killed.
func (seen *watched) keepMeasured(ctx context.Context, client supervisorapi.Client, dir layout.Workspace) {
	if time.Since(seen.askedAt) < supervisorapi.WatchLease/3<<min(seen.unanswered.Load(), 20) {
		return
	}
	seen.askedAt = time.Now()
	go func() {
		if client.Watch(ctx, dir) == nil {
			seen.unanswered.Store(0)
		} else {
			seen.unanswered.Add(1)
		}
	}()
}

// differs passes over the idle deadline of a workspace in use, which moves with the clock.
func differs(a, b api.Workspace) bool {
	if a.IdlePauseAt != nil && b.IdlePauseAt != nil && (b.Activity.Sessions > 0 || b.IdlePauseAt.Sub(*a.IdlePauseAt).Abs() < time.Second) {
		a.IdlePauseAt = b.IdlePauseAt
	}
	return !reflect.DeepEqual(a, b)
}

func (w *watcher) scanSnapshots() error {
	if !w.snapshotDir.stale(w.stateDir.home.Snapshots()) {
		return nil
	}
	list, err := w.stateDir.snapshots.List()
	if err != nil {
		return err
	}
	gone := w.snapshots
	w.snapshots = map[string]api.Snapshot{}
	for _, s := range list {
		if w.snapshots[s.Name] = s; !reflect.DeepEqual(gone[s.Name], s) {
			w.add(api.Event{Type: api.EventSnapshot, Name: s.Name, Snapshot: &s})
		}
		delete(gone, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		w.add(api.Event{Type: api.EventSnapshotRemoved, Name: name})
	}
	return nil
}
