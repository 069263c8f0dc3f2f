package warm

import (
	"context"
	"errors"
	"os"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// CloneSetup makes dst a copy of the set-up, if there is one. One that cannot be
// copied is dropped, since it can be made again.
func (c *Cache) CloneSetup(ctx context.Context, key string, dst layout.Machine) (found bool, err error) {
	found, err = c.setups.clone(ctx, key, c.home.Setup(key).Machine(), dst)
	switch {
	case !found:
		return false, nil
	case err == nil || ctx.Err() != nil || problem.Is(err, problem.NoRoom):
		return true, err
	}
	return false, errors.Join(os.RemoveAll(string(dst)), c.DropSetup(key))
}

// KeepSetup stores what capture writes, in place of any set-up of that key.
func (c *Cache) KeepSetup(key string, capture func(dst layout.Machine) error) error {
	staged, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	if err := capture(layout.Setup(staged).Machine()); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(staged), fault.At("setup-captured")); err != nil {
		return err
	}
	excess, err := c.setups.add(key, staged)
	if excess == 0 {
		return err
	}
	if err := errors.Join(err, c.DropSetup(key)); err != nil {
		return err
	}
	return problem.New(problem.NoRoom, "its %s are over %s, or over half of the free disk space", units.FormatSize(excess), units.FormatSize(maxBytes))
}

// DropSetup deletes one set-up.
func (c *Cache) DropSetup(key string) error { return c.setups.drop(key) }
