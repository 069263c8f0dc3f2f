// Package workspace is the lifecycle of workspaces: their states, the
// operations between them, and recovery from operations that were cut short.
//
// No state is remembered. It is observed from the files and the lock of a
// workspace's directory, so it is right after any crash.
package workspace

import (
	"context"
	"log/slog"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace/internal/alarms"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// A Manager runs the workspaces of one state directory. Only the holder of
// that directory's daemon lock may have one.
//
// Its methods are those of its parts. Each part names the others that it calls,
// and those come before it here.
type Manager struct {
	*stateDir
	*listing
	*containment
	*gitAccess
	*images
	*power
	*forwarding
	*removal
	*expiry
	*snapshotting
	*storage
	*creation
	*housekeeping
}

// Open prepares the state directory and undoes whatever the last daemon left half done.
func Open(home layout.Home, cache layout.Cache, log *slog.Logger) (*Manager, error) {
	m := newManager(home, cache, log, drivers.New(home, cache), supervisorapi.Processes{})
	if err := m.recoverState(); err != nil {
		return nil, err
	}
	return m, nil
}

func newManager(home layout.Home, cache layout.Cache, log *slog.Logger, set drivers.Set, supervisors supervisorapi.Supervisors) *Manager {
	s := newStateDir(home, cache, log, set, supervisorapi.Client{Supervisors: supervisors})
	m := &Manager{stateDir: s, listing: &listing{stateDir: s}, containment: &containment{s}, gitAccess: &gitAccess{s}, images: &images{s}}
	m.power = &power{s, m.gitAccess}
	m.forwarding = &forwarding{s, m.power}
	m.removal = &removal{stateDir: s, power: m.power, containment: m.containment, kept: make(chan struct{}, 1)}
	m.expiry = &expiry{s, m.power, m.removal, alarms.New(time.Now), alarms.New(time.Now), make(chan struct{}, maxExpiring)}
	m.snapshotting = &snapshotting{s, m.gitAccess, m.power, m.expiry}
	m.storage = &storage{s, m.containment, m.power, m.removal, m.expiry}
	m.creation = &creation{s, m.containment, m.gitAccess, m.images, m.power, m.removal, m.expiry, func(ctx context.Context) (string, *image.Image, error) {
		return m.requestedImage(ctx, api.CreateRequest{})
	}}
	m.housekeeping = &housekeeping{s, m.containment}
	return m
}

// KeepPool keeps up to size guests ready for creates, until ctx ends.
func (m *Manager) KeepPool(ctx context.Context, size int) { m.pool.Keep(ctx, size) }

// PoolSize is how many are ready now.
func (m *Manager) PoolSize() int { return m.pool.Size() }
