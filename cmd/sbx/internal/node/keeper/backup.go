package keeper

import (
	"context"
	"errors"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/pkg/api"
)

// backupGap keeps a script that pauses or changes a workspace in a loop from flooding the store and the API server.
const backupGap = 2 * time.Second

// backupDue waits for the last backup to count, so that none pile up while the API server is away.
func (k *Keeper) backupDue(h holding, c Copy) bool {
	switch {
	case k.BackupEvery == 0 || h.Epoch == 0 || !h.counts() || h.Phase != "" && h.Phase != leaving:
		return false
	case c.State == api.Running:
		return h.Backup.TakenAt.Before(h.asked) || !h.awake.IsZero() && min(time.Since(h.awake), time.Since(h.Backup.TakenAt)) >= k.BackupEvery
	}
	if h.Phase == "" && c.Stamp != "" && (h.Backup.TakenAt.Before(h.asked) || h.troubles[backingUp] != "") {
		return true // the store may no longer have the last
	}
	urgent := h.Phase == leaving || k.stopping.Load()
	return c.Stamp != "" && !h.current(c) && (urgent || time.Since(h.Backup.TakenAt).Abs() > backupGap)
}

// tendBackups runs beside tendCopy, so that a long upload does not keep a superseded copy running. It leaves the object to that.
func (k *Keeper) tendBackups(ctx context.Context, id key) error {
	err := k.backUp(ctx, id)
	h, _ := k.holding(id)
	if h.Purge && h.Phase == gone {
		if err := k.Host.DeleteBackups(ctx, id.tenant, id.id); err != nil {
			return err
		}
		h, err = k.record(id, func(h *holding) { h.Purge = false })
	}
	for _, address := range h.Spent {
		if failed := k.Host.DeleteBackup(ctx, id.tenant, address); failed != nil {
			return errors.Join(err, failed)
		}
		if _, failed := k.record(id, func(h *holding) { h.Spent = without(h.Spent, address) }); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}

func (k *Keeper) backUp(ctx context.Context, id key) error {
	h, _ := k.holding(id)
	if !k.backupDue(h, h.seen) {
		return nil
	}
	// One that is leaving keeps its users waiting, so it does not queue.
	if h.Phase != leaving && !k.stopping.Load() {
		release, err := k.uploads.take(ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	began := time.Now().UTC()
	c, found, err := k.find(ctx, h)
	if h, _ = k.holding(id); err != nil || !found || !k.backupDue(h, c) {
		return err
	}
	defer k.jobs.stir(id.job(copyJob))
	// Memory is large and changes all the time, so that of a running workspace goes only ahead of a move.
	address, memory, err := k.Host.BackUp(ctx, c, !h.asked.IsZero())
	if err == nil {
		err = fault.At("node-backed-up")
	}
	if k.trouble(id, backingUp, "its backup failed and is tried again, so its latest changes are on this node alone", err) != nil {
		return err
	}
	if after, _, err := k.find(ctx, h); err != nil || after.Stamp != c.Stamp {
		c.Stamp = ""
	} else {
		k.jobs.stir(id.job(backupJob)) // a success earns no rest
	}
	before := h
	_, err = k.record(id, func(h *holding) {
		if h.Phase == gone || h.Phase == superseded || h.Epoch != before.Epoch {
			if address != before.Offered {
				h.Spent = with(h.Spent, address)
			}
			return
		}
		h.Spent = without(h.Spent, address)
		h.Backup, h.Stamp = cluster.Backup{Address: address, TakenAt: began, Memory: memory}, c.Stamp
	})
	return err
}
