// Package warm makes creates fast. It keeps captures that a create can restore
// from: bases, which are booted templates, and set-ups, which are workspaces as
// they were before anyone could connect. A pool keeps a few guests restored.
package warm

import (
	"errors"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/workspace/internal/supervisorapi"
)

// A Cache is the captures of one state directory. All of them can be made again.
type Cache struct {
	home          layout.Home
	shared        layout.Cache
	machines      *machine.Store
	supervisors   supervisorapi.Client
	bases, setups captures
}

// NewCache touches no file.
func NewCache(home layout.Home, shared layout.Cache, machines *machine.Store, supervisors supervisorapi.Client) *Cache {
	return &Cache{
		home: home, shared: shared, machines: machines, supervisors: supervisors,
		bases: captures{dir: home.Bases(), machines: machines}, setups: captures{dir: home.Setups(), machines: machines},
	}
}

// Prune deletes every capture that is not being made.
func (c *Cache) Prune() error {
	return errors.Join(c.setups.drop(c.setups.byLastUse()...), c.bases.drop(c.bases.byLastUse()...), c.pruneShared())
}

// Keys lists the captures.
func (c *Cache) Keys() (bases, setups []string) { return c.bases.byLastUse(), c.setups.byLastUse() }
