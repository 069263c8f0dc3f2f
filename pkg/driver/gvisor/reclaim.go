package gvisor

import (
	"context"
	"errors"

	"sbx/pkg/driver/internal/store"
	"sbx/pkg/driver/internal/sweeper"
)

// newSweeper frees what only removed forks and snapshots needed of the machine's disks.
func (m *machine) newSweeper() *sweeper.Sweeper {
	var disks []*store.Reclaimer
	for _, dir := range m.ownDirs() {
		disks = append(disks, &store.Reclaimer{Dir: dir})
	}
	return sweeper.New(func(ctx context.Context) (err error) {
		for _, d := range disks {
			err = errors.Join(err, d.Reclaim(ctx))
		}
		return err
	})
}
