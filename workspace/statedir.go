package workspace

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/snapshot"
	"sbx/sshgw"
	"sbx/workspace/internal/alarms"
	"sbx/workspace/internal/allowance"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/layerstore"
	"sbx/workspace/internal/room"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/volumes"
	"sbx/workspace/internal/warm"
)

// A stateDir is what the parts of a [Manager] share: the stores of one state
// directory, the ways to its guests, and the lock of each workspace.
type stateDir struct {
	home  layout.Home
	cache layout.Cache
	log   *slog.Logger

	drivers     drivers.Set
	supervisors supervisorapi.Client
	room        *room.Ledger
	allowance   *allowance.Gate
	meter       *metering

	machines  *machine.Store
	snapshots *snapshot.Store
	volumes   *volumes.Store
	warm      *warm.Cache
	pool      *warm.Pool
	grants    *sshgw.Grants

	locks          nameLocks
	logins         logins
	forwarders     forwarders
	expiryFailures sync.Map // by workspace ID, why its expiry last failed

	checkpointAlarms   *alarms.Set
	checkpointFailures sync.Map // likewise

	stores          stores
	unwanted        unwanted
	offloadAlarms   *alarms.Set
	offloadFailures sync.Map // likewise

	// moving is held by a rename as it commits, and for reading by a walk that must miss no workspace.
	moving  sync.RWMutex
	renamed sync.Map // by the name of each workspace that has had another, its renames

	// purging keeps two callers from both deleting a removed workspace where one would do.
	purging   sync.Mutex
	diskIsLow func(home layout.Home, need int64) bool
}

func newStateDir(home layout.Home, cache layout.Cache, log *slog.Logger, set drivers.Set, supervisors supervisorapi.Client) *stateDir {
	ledger := room.NewLedger(home, set.Lookup)
	supervisors.Supervisors = ledger.Guard(supervisors.Supervisors)
	s := &stateDir{room: ledger, home: home, cache: cache, log: log, drivers: set, supervisors: supervisors, diskIsLow: diskIsLow}
	s.grants = sshgw.NewGrants(home)
	s.checkpointAlarms = alarms.New(time.Now)
	s.stores.host, s.unwanted.noted, s.offloadAlarms = &layerstore.Host{Home: home}, make(chan struct{}, 1), alarms.New(time.Now)
	s.volumes = volumes.NewStore(home, s.claimedVolumes)
	s.machines = machine.NewStore(home, set.Lookup, func(dir string) error {
		if err := supervisors.Kill(context.Background(), layout.Workspace(dir)); err != nil {
			return err
		}
		return errors.Join(s.volumes.TakeBack(layout.Workspace(dir).Machine()), s.dropCheckpointsOf(layout.Workspace(dir)))
	})
	s.machines.AdmitClone, ledger.Reclaim = ledger.AdmitClone, s.reclaim
	s.snapshots = snapshot.NewStore(home, s.machines)
	s.warm = warm.NewCache(home, cache, s.machines, supervisors)
	s.pool = warm.NewPool(s.warm, ledger, log)
	s.allowance, s.meter = allowance.New(home, s.survey), newMetering(s)
	s.locks.released = s.meter.touch
	s.snapshots.BeforeCommit(s.claimSnapshot)
	s.snapshots.AfterRemoval(func() {
		s.pool.DismissOrphans()
		s.meter.touch("")
	})
	return s
}

// withLock runs an operation on a usable workspace, and holds its lock meanwhile.
func (s *stateDir) withLock(ctx context.Context, name string, operate func(context.Context, *workspace) error) error {
	ctx, release, err := s.locks.lock(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	w, err := s.observe(name)
	if err != nil {
		return err
	}
	if err := w.usable(); err != nil {
		return err
	}
	s.login(ctx, w)
	s.settleStartCommands(w)
	return explain(ctx, operate(ctx, w))
}

func (s *stateDir) change(ctx context.Context, name string, operate func(context.Context, *workspace) error) (info api.Workspace, err error) {
	err = s.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		if err := operate(ctx, w); err != nil {
			return err
		}
		info, err = s.describe(name)
		return err
	})
	return info, err
}

// explain gives the reason for a cancellation in place of what it broke.
func explain(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
