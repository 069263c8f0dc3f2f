package workspace

import (
	"context"
	"fmt"

	"sbx/workspace/internal/bases"
)

// KeepPool keeps up to size guests ready for creates, until ctx ends.
func (m *Manager) KeepPool(ctx context.Context, size int) { m.pool.Keep(ctx, size) }

// PoolSize is how many are ready now.
func (m *Manager) PoolSize() int { return m.pool.Size() }

// startBase starts a workspace that is its base and nothing more, from the pool if that has one.
func (c *creation) startBase() error {
	m, w := c.m, c.w
	spare, err := m.pool.Take(c.base, w.dir)
	if err != nil {
		return err
	}
	if spare == nil {
		return inOrder(c.cloneBase, c.start)
	}
	if err := spare.Assign(c.ctx, m.supervisorConfig(w, c.base.Driver.Runtime, true)); err != nil {
		return bases.KeepLog(c.ctx, m.home, w.dir, fmt.Errorf("start %s: %w", w.name, err))
	}
	return nil
}
