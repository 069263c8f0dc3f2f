package keeper

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// shutDown pauses all before it backs any up, since the time may run out. Only a failed pause is an error: without a backup, nothing is lost yet.
func (k *Keeper) shutDown(ctx context.Context) (failures error) {
	var mu sync.Mutex
	var work errgroup.Group
	work.SetLimit(8)
	copies, _ := k.survey(ctx)
	for _, c := range copies {
		if c.State != api.Running {
			continue
		}
		work.Go(func() error {
			if c.lasting() {
				// If this cannot be saved, its next use wakes it.
				_, _ = k.record(c.key(), func(h *holding) {
					if h.Phase == gone {
						h.Name, h.Phase, h.Purge = c.Name, "", false
					}
					h.Wake = h.Phase != superseded
				})
			}
			if err := k.Host.Pause(ctx, c); err != nil && !problem.Is(err, problem.NotFound) {
				mu.Lock()
				defer mu.Unlock()
				failures = errors.Join(failures, fmt.Errorf("pause %s: %w", c.Name, err))
			}
			return nil
		})
	}
	_ = work.Wait() // no work fails
	copies, _ = k.survey(ctx)
	for _, c := range copies {
		if !k.holds(c.key()) {
			continue
		}
		work.Go(func() error {
			if err := k.lastBackup(ctx, c); err != nil {
				k.Log.Warn("paused, but not backed up", "tenant", c.Tenant, "workspace", c.Name, "error", err)
			}
			return nil
		})
	}
	_ = work.Wait()
	return failures
}

func (k *Keeper) lastBackup(ctx context.Context, c Copy) error {
	id := c.key()
	if h := k.see(id, c); k.settled(h, c) && !k.backupDue(h, c) {
		return nil
	}
	if !k.inTouch.Load() {
		return errors.New("no backup can count while the API server is away")
	}
	report := func() error {
		return k.settle(ctx, id.job(copyJob), func(ctx context.Context) error { return k.tendCopy(ctx, id) })
	}
	if err := report(); err != nil {
		return err
	}
	return errors.Join(k.jobs.do(ctx, id.job(backupJob), func(ctx context.Context) error { return k.backUp(ctx, id) }), report())
}
