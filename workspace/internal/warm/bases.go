package warm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/payload"
	"sbx/pkg/driver"
	"sbx/workspace/internal/drivers"
)

// A Base is a template that has been booted and paused on one driver, in one size of machine.
type Base struct {
	Driver   drivers.Choice
	Template string
	Image    *image.Image
	Shape    driver.Shape
	// Start runs before the pause, with no egress policy. So it is only ever that of a template that the user named.
	Start image.Start
}

// The identity of a guest that is nobody's yet.
const (
	Hostname  = "template"
	MachineID = "11111111111111111111111111111111"
)

// Key covers this build of sbx too, because its agent is in the saved memory,
// and the runtime's version, so that new workspaces get an upgraded one.
func (b Base) Key() (string, error) {
	build, err := payload.ID()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %v %#v", build, b.Driver.Runtime, b.Template, b.Image.ID, b.Shape, b.Start))
	return fmt.Sprintf("%s-%x", b.Driver.Name, sum[:8]), err
}

// CloneBase makes dst a copy of the base, booting that first if nobody has.
//
// A base is booted once and kept in the user's cache. Each state directory links
// or copies it, so that its workspaces share the files and never need the cache.
func (c *Cache) CloneBase(ctx context.Context, base Base, dst layout.Machine) error {
	key, err := base.Key()
	if err != nil {
		return err
	}
	for {
		if found, err := c.bases.clone(ctx, key, c.home.Base(key), dst); found {
			c.markShared(key)
			return err
		}
		if err := c.fetch(ctx, key, base); err != nil {
			return err
		}
	}
}

func exists(dir layout.Machine) bool {
	_, err := os.Stat(string(dir))
	return err == nil
}

// fetch puts a base into the state directory: the cache's, or a new one.
func (c *Cache) fetch(ctx context.Context, key string, base Base) error {
	if err := os.MkdirAll(c.shared.Bases(), 0o700); err != nil {
		return err
	}
	held, err := lock.Try(c.shared.BaseLock(key))
	if errors.Is(err, lock.ErrHeld) {
		progress.Step(ctx, "Waiting for another command to boot the %s template", base.Template)
		held, err = lock.Wait(ctx, c.shared.BaseLock(key))
	}
	if err != nil {
		return err
	}
	defer held.Close()
	if exists(c.home.Base(key)) {
		return nil
	}
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	staged := layout.Workspace(scratch)
	// A cleaner of old files may have eaten part of the cache's base. Then it is made again.
	if c.machines.Clone(ctx, c.shared.Base(key), staged.Machine()) != nil || !machine.HasMemory(staged.Machine()) {
		if err := os.RemoveAll(string(staged.Machine())); err != nil {
			return err
		}
		if err := c.boot(ctx, base, staged); err != nil {
			return err
		}
		if err := c.offer(ctx, key, staged.Machine()); err != nil && ctx.Err() == nil {
			progress.Notice(ctx, "the booted template could not be kept in the cache: %v", err)
		}
	}
	c.markShared(key)
	if err := c.trimShared(key); err != nil {
		progress.Notice(ctx, "old booted templates could not be deleted from the cache: %v", err)
	}
	// The create needs it, so it stays even if it is too large.
	_, err = c.bases.add(key, string(staged.Machine()))
	return err
}

// offer puts a base into the cache. The caller holds its lock.
func (c *Cache) offer(ctx context.Context, key string, src layout.Machine) error {
	if err := c.evict(key); err != nil {
		return err
	}
	next := c.shared.NextBase(key)
	if err := c.machines.Clone(ctx, src, next); err != nil {
		return errors.Join(err, os.RemoveAll(string(next)))
	}
	return durable.Rename(string(next), string(c.shared.Base(key)))
}

// evict deletes a base from the cache without ever leaving part of it under its name.
func (c *Cache) evict(key string) error {
	next := string(c.shared.NextBase(key))
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := os.Rename(string(c.shared.Base(key)), next); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(next)
}

// markShared records a use of the cache's copy of a base, if there is one.
func (c *Cache) markShared(key string) {
	_ = os.Chtimes(string(c.shared.Base(key)), time.Time{}, time.Now())
}

// trimShared holds the cache's bases to the limits of a state directory's, sparing that of key.
func (c *Cache) trimShared(key string) error {
	evicted, _, err := overLimits(c.shared.Bases(), key)
	return errors.Join(err, c.evictIdle(evicted))
}

// pruneShared deletes the bases in the user's cache.
func (c *Cache) pruneShared() error { return c.evictIdle(byLastUse(c.shared.Bases())) }

// evictIdle deletes the named directories of the cache, but not a base that is being made or copied.
func (c *Cache) evictIdle(dirs []string) (err error) {
	for _, dir := range dirs {
		key := strings.TrimSuffix(dir, filepath.Ext(dir))
		if held, lockErr := lock.Try(c.shared.BaseLock(key)); lockErr == nil {
			err = errors.Join(err, c.evict(key), held.Close())
		}
	}
	return err
}
