package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// removedStamp follows the name and a dot in the ID of a removed workspace.
	removedStamp = "20060102-150405.000"

	// The disk is low with less free than lowDisk, or than a lowDiskShare-th of a small one.
	// That is well above the point at which guests' writes begin to fail.
	lowDisk      = 2 * units.GiB
	lowDiskShare = 10
	// roomStep is how often the free space is looked at while anything is kept.
	roomStep = 2 * time.Second
)

// A removedWorkspace is a workspace's directory, set aside. All that there is to
// know of its removal is in that directory's name, so setting it aside is one
// rename, which needs neither free space nor a record that can be read.
//
// Its ID has a lock like a workspace's name, and is taken after that.
type removedWorkspace struct {
	name string
	at   time.Time
}

func (k removedWorkspace) id() string           { return k.name + "." + k.at.Format(removedStamp) }
func (k removedWorkspace) expiresAt() time.Time { return k.at.Add(timers.Keep) }

// removedWorkspaces lists them, oldest first.
func (s *stateDir) removedWorkspaces() (all []removedWorkspace, _ error) {
	entries, err := os.ReadDir(s.home.Removed())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		name, stamp, _ := strings.Cut(e.Name(), ".")
		if at, err := time.Parse(removedStamp, stamp); err == nil && names.CheckWorkspace(name) == nil {
			all = append(all, removedWorkspace{name, at})
		}
	}
	slices.SortStableFunc(all, func(a, b removedWorkspace) int { return a.at.Compare(b.at) })
	return all, err
}

// findRemoved takes an ID, or a name for the last that had it.
func (s *stateDir) findRemoved(which string) (_ removedWorkspace, found bool, _ error) {
	all, err := s.removedWorkspaces()
	for _, k := range slices.Backward(all) {
		if k.name == which || k.id() == which {
			return k, true, nil
		}
	}
	return removedWorkspace{}, false, err
}

// setAside commits the removal of a workspace whose lock the caller has.
func (s *stateDir) setAside(ctx context.Context, w *workspace) (removedWorkspace, error) {
	k := removedWorkspace{w.name, time.Now().UTC().Truncate(time.Millisecond)}
	// The last removal of a name must sort last, even if the clock was set back.
	if last, found, _ := s.findRemoved(w.name); found && !k.at.After(last.at) {
		k.at = last.at.Add(time.Millisecond)
	}
	_, release, err := s.locks.lock(ctx, k.id())
	if err != nil {
		return k, err
	}
	defer release()
	dir := s.home.RemovedWorkspace(k.id())
	if err := os.Rename(string(w.dir), string(dir)); err != nil {
		return k, err
	}
	// Until the rename is durable, a power cut could bring the workspace back, so its memory stays.
	if err := errors.Join(durable.Sync(s.home.Removed(), s.home.Workspaces()), fault.At("retired")); err != nil {
		return k, errors.Join(err, s.haltRemoved(ctx, k))
	}
	return k, s.settleRemoved(ctx, k)
}

// haltRemoved shuts the guest down, so that the disk has all that it wrote, and
// frees its volumes. That follows the commit, since it cannot be undone.
func (s *stateDir) haltRemoved(ctx context.Context, k removedWorkspace) error {
	dir := s.home.RemovedWorkspace(k.id())
	ctx = context.WithoutCancel(ctx)
	if running, _ := supervisorapi.Running(dir); running {
		limited, cancel := timeouts.Within(ctx, flushLimit)
		defer cancel()
		if err := s.supervisors.Stop(limited, dir); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
			progress.Notice(ctx, "%s did not shut down, so its disk and its volumes have only what it had synced: %v", k.name, err)
		}
	}
	if err := s.supervisors.Kill(ctx, dir); err != nil {
		return err
	}
	return s.volumes.TakeBack(dir.Machine())
}

// settleRemoved leaves only the disk and the records. It can be repeated after a crash.
func (s *stateDir) settleRemoved(ctx context.Context, k removedWorkspace) error {
	if err := s.haltRemoved(ctx, k); err != nil {
		return err
	}
	return machine.DropMemory(s.home.RemovedWorkspace(k.id()))
}

// finishRemovals is the recovery of removals that were cut short after their commit.
func (s *stateDir) finishRemovals() error {
	all, err := s.removedWorkspaces()
	for _, k := range all {
		err = errors.Join(err, s.settleRemoved(context.Background(), k))
	}
	return err
}

// purgeRemoved deletes for good those that are due, from the oldest on.
func (s *stateDir) purgeRemoved(ctx context.Context, why string, due func(removedWorkspace) bool) error {
	s.purging.Lock()
	defer s.purging.Unlock()
	all, err := s.removedWorkspaces()
	for _, k := range all {
		if !due(k) {
			continue
		}
		// One that is busy is still shutting down, or on its way back.
		_, release, busy := s.locks.lockUnless(ctx, k.id(), func() bool { return true })
		if busy != nil {
			continue
		}
		if failure := s.deleteWithOffload(s.home.RemovedWorkspace(k.id())); failure == nil {
			s.log.Info("deleted a removed workspace for good", "id", k.id(), "why", why)
		} else if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
		release()
	}
	return err
}

// makeRoom deletes removed workspaces, oldest first, until the disk would not be low with need more bytes on it.
func (s *stateDir) makeRoom(ctx context.Context, need int64) {
	if !s.diskIsLow(s.home, need) {
		return
	}
	// One that is offloaded has no disk here to give up.
	helps := func(k removedWorkspace) bool {
		return s.diskIsLow(s.home, need) && s.readRemoved(k).machine.Offloaded == nil
	}
	if err := s.purgeRemoved(ctx, "the disk is low", helps); err != nil {
		s.log.Warn("could not delete a removed workspace", "error", err)
	}
}

// reclaim is makeRoom for work that would be refused, unless it would be all the same.
func (s *stateDir) reclaim(ctx context.Context, need int64) {
	own, _ := tally{}.add(s.home.Removed()).sums()
	if _, free, err := s.room.Free(); err == nil && free+own >= need {
		s.makeRoom(ctx, need)
	}
}

func diskIsLow(home layout.Home, need int64) bool {
	free, freeErr := host.FreeDisk(string(home))
	size, sizeErr := host.DiskSize(string(home))
	return freeErr == nil && sizeErr == nil && free-need < min(lowDisk, size/lowDiskShare)
}

// ExpireRemoved deletes removed workspaces when their time is up or the disk runs low, until ctx ends.
func (r *removal) ExpireRemoved(ctx context.Context) {
	for ctx.Err() == nil {
		var next <-chan time.Time
		if all, err := r.removedWorkspaces(); len(all) > 0 || err != nil {
			next = time.After(roomStep)
			r.expireRemoved(ctx, all)
		}
		select {
		case <-ctx.Done():
		case <-r.kept:
		case <-next:
		}
	}
}

func (r *removal) expireRemoved(ctx context.Context, all []removedWorkspace) {
	expired := func(k removedWorkspace) bool { return !time.Now().Before(k.expiresAt()) }
	if !slices.ContainsFunc(all, expired) && !r.diskIsLow(r.home, 0) {
		return
	}
	if err := r.purgeRemoved(ctx, "its time is up", expired); err != nil {
		r.log.Warn("could not delete a removed workspace", "error", err)
	}
	r.makeRoom(ctx, 0)
	r.containment.sweepSecrets()
}
