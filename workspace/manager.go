// Package workspace is the lifecycle of workspaces: their states, the
// operations between them, and recovery from operations that were cut short.
//
// No state is remembered. It is observed from the files and the lock of a
// workspace's directory, so it is right after any crash.
package workspace

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"sbx/internal/drivers"
	"sbx/internal/durable"
	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/supervisor"
	"sbx/snapshot"
	"sbx/workspace/internal/bases"
	"sbx/workspace/internal/pool"
	"sbx/workspace/internal/setups"
	"sbx/workspace/internal/volumes"
)

// A Manager runs the workspaces of one state directory. Only the holder of
// that directory's daemon lock may have one.
type Manager struct {
	home  layout.Home
	cache layout.Cache
	log   *slog.Logger

	drivers   drivers.Set
	machines  *machine.Store
	snapshots *snapshot.Store
	bases     *bases.Store
	setups    *setups.Store
	volumes   *volumes.Store
	pool      *pool.Pool
	turns     turns
	logins    logins
	leases    leases
	expiries  *expiries
	sleepers  sleepers
}

// Open prepares the state directory and undoes whatever the last daemon left half done.
func Open(home layout.Home, cache layout.Cache, log *slog.Logger) (*Manager, error) {
	for _, dir := range []string{home.Workspaces(), home.Snapshots(), home.Pending(), home.Scratch(), home.Bases(), home.Setups(), home.Volumes(), home.Pool()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := durable.Sync(string(home), filepath.Dir(string(home))); err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	m := newManager(home, cache, log)
	m.pool.Recover()
	// What cannot be cleaned up must not keep the healthy workspaces from being served.
	if err := errors.Join(m.undoPending(), m.machines.Sweep()); err != nil {
		log.Error("recovery is incomplete", "error", err)
	}
	return m, nil
}

func newManager(home layout.Home, cache layout.Cache, log *slog.Logger) *Manager {
	m := &Manager{home: home, cache: cache, log: log, drivers: drivers.New(home, cache), volumes: volumes.NewStore(home), expiries: newExpiries()}
	m.machines = machine.NewStore(home, m.drivers, func(dir string) error {
		if err := supervisor.Kill(context.Background(), layout.Workspace(dir)); err != nil {
			return err
		}
		return m.volumes.TakeBack(layout.Workspace(dir).Machine())
	})
	m.snapshots = snapshot.NewStore(home, m.machines)
	m.bases = bases.NewStore(home, cache, m.machines)
	m.setups = setups.NewStore(home, m.machines)
	m.pool = pool.New(home, cache, m.machines, m.bases, log)
	return m
}

// undoPending removes the workspaces of creates and forks that never committed.
// Nobody was told of them, and no command could reach them.
func (m *Manager) undoPending() error {
	batches, err := os.ReadDir(m.home.Pending())
	if err != nil || len(batches) == 0 {
		return err
	}
	all, err := m.names()
	for _, name := range all {
		if r, readErr := readRecord(m.home.Workspace(name)); readErr == nil && m.pending(r) {
			m.log.Info("removing a workspace whose creation was interrupted", "name", name)
			err = errors.Join(err, m.machines.Delete(string(m.home.Workspace(name))))
		}
	}
	if err != nil {
		return err
	}
	for _, batch := range batches {
		err = errors.Join(err, os.Remove(m.batchFile(batch.Name())))
	}
	return err
}

// Snapshots is the store of this state directory's snapshots.
func (m *Manager) Snapshots() *snapshot.Store { return m.snapshots }
