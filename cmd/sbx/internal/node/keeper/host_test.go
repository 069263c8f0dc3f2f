package keeper_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// A guest is a workspace, a snapshot or a backup. Its disk is the numbers of the writes that it has had.
type guest struct {
	id     string
	state  api.State
	writes []int
	// boots counts the times that it has lost its processes, and runs the times that it was started.
	boots, runs int
	held, dirty bool
	// backup is the last, if nothing has been written since.
	backup string
}

// A disk is what outlives a node's process.
type disk struct {
	identity              string
	workspaces, snapshots map[string]*guest
	ledger                map[string]keeper.Record
	// full refuses adoptions.
	full bool
}

func (g *guest) clone() *guest {
	other := *g
	other.writes = slices.Clone(g.writes)
	return &other
}

func (g *guest) wake() {
	if g.state == api.Stopped {
		g.boots++
	}
	if g.state != api.Running {
		g.state, g.backup = api.Running, ""
		g.runs++
	}
}

func (g *guest) pause() {
	if g.state == api.Running {
		g.state, g.backup = api.Paused, ""
	}
}

func (g *guest) copy(name string) keeper.Copy {
	c := keeper.Copy{Name: name, ID: g.id, State: g.state}
	if g.state != api.Running {
		c.Stamp = fmt.Sprint(g.runs, g.held, g.state)
	}
	return c
}

// host is the daemon, the store and the ledger as one process of a node has them.
type host struct {
	*process
	disk *disk
}

func (h host) on(ctx context.Context, name string, do func(*guest) error) error {
	return h.step(ctx, func() error {
		if g := h.disk.workspaces[name]; g != nil {
			return do(g)
		}
		return problem.New(problem.NotFound, "there is no workspace named %s", name)
	})
}

func (h host) vacant(name string) error {
	if h.disk.workspaces[name] != nil {
		return problem.New(problem.Exists, "there is already a workspace named %s", name)
	}
	return nil
}

func (h host) inStore(ctx context.Context, do func() error) error {
	return h.step(ctx, func() error {
		if h.storeDown || h.cut {
			return problem.New(problem.Unavailable, "S3 does not answer")
		}
		return do()
	})
}

func (host) Tenants() ([]string, error) { return []string{""}, nil }

func (h host) List(ctx context.Context, _ string) (all []keeper.Copy, _ error) {
	err := h.step(ctx, func() error {
		for name, g := range h.disk.workspaces {
			all = append(all, g.copy(name))
		}
		return nil
	})
	return all, err
}

func (h host) Get(ctx context.Context, _, name string) (c keeper.Copy, _ error) {
	err := h.on(ctx, name, func(g *guest) error { c = g.copy(name); return nil })
	return c, err
}

func (h host) Create(ctx context.Context, _ string, req api.CreateRequest) error {
	return h.step(ctx, func() error {
		if req.Template == "none" {
			return problem.New(problem.Invalid, "there is no such template")
		}
		err := h.vacant(req.Name)
		if err == nil {
			id := fmt.Sprintf("%06x", len(h.lives)+1)
			h.disk.workspaces[req.Name], h.lives[id] = &guest{id: id, state: api.Running}, &life{writes: map[int]*write{}}
		}
		return err
	})
}

func (h host) Remove(ctx context.Context, c keeper.Copy, force bool) error {
	return h.on(ctx, c.Name, func(g *guest) error {
		if g.dirty && !force {
			return problem.New(problem.Conflict, "%s has work that exists nowhere else", c.Name)
		}
		h.lives[g.id].removed = true
		delete(h.disk.workspaces, c.Name)
		return nil
	})
}

func (h host) Start(ctx context.Context, c keeper.Copy) error {
	return h.on(ctx, c.Name, func(g *guest) error { g.wake(); return nil })
}

func (h host) Pause(ctx context.Context, c keeper.Copy) error {
	return h.on(ctx, c.Name, func(g *guest) error { g.pause(); return nil })
}

func (h host) Halt(ctx context.Context, c keeper.Copy) error {
	return h.on(ctx, c.Name, func(g *guest) error { g.pause(); g.held = true; return nil })
}

func (h host) Rename(ctx context.Context, c keeper.Copy, to string) error {
	return h.on(ctx, c.Name, func(g *guest) error {
		err := h.vacant(to)
		if err == nil {
			delete(h.disk.workspaces, c.Name)
			h.disk.workspaces[to] = g
		}
		return err
	})
}

func (h host) Snapshot(ctx context.Context, c keeper.Copy, name string) error {
	return h.on(ctx, c.Name, func(g *guest) error {
		if h.disk.snapshots[name] != nil {
			return problem.New(problem.Exists, "there is already a snapshot named %s", name)
		}
		h.disk.snapshots[name] = g.clone()
		return nil
	})
}

func (h host) BackUp(ctx context.Context, c keeper.Copy, _ bool) (address string, memory bool, _ error) {
	var taken *guest
	var took time.Duration
	err := h.on(ctx, c.Name, func(g *guest) error {
		if g.id != c.ID {
			return problem.New(problem.Conflict, "another workspace has taken the name")
		}
		if h.addresses++; h.store[g.backup] == nil {
			g.backup = fmt.Sprintf("s3://test/%s/%d", g.id, h.addresses)
		}
		taken, took = g.clone(), time.Duration(h.random.IntN(1500))*time.Millisecond
		if g.state == api.Running {
			taken.state = api.Stopped
		}
		return nil
	})
	if err != nil {
		return "", false, err
	}
	time.Sleep(took)
	return taken.backup, taken.state == api.Paused, h.inStore(ctx, func() error { h.store[taken.backup] = taken; return nil })
}

func (h host) Adopt(ctx context.Context, _, name, address string) error {
	return h.inStore(ctx, func() error {
		backup := h.store[address]
		if backup == nil {
			return problem.New(problem.NotFound, "there is nothing at %s", address)
		} else if h.disk.full {
			return problem.New(problem.NoRoom, "the disk is full")
		}
		for other, g := range h.disk.workspaces {
			if other == name || g.id == backup.id {
				return problem.New(problem.Exists, "%s is here already", other)
			}
		}
		h.disk.workspaces[name] = backup.clone()
		return nil
	})
}

func (h host) Drop(ctx context.Context, c keeper.Copy, _ bool) error {
	return h.on(ctx, c.Name, func(g *guest) error {
		if g.id == c.ID {
			delete(h.disk.workspaces, c.Name)
		}
		return nil
	})
}

func (h host) DeleteBackup(ctx context.Context, _, address string) error {
	return h.inStore(ctx, func() error { h.deleteBackup(address); return nil })
}

func (h host) DeleteBackups(ctx context.Context, _, id string) error {
	return h.inStore(ctx, func() error {
		for address, backup := range h.store {
			if backup.id == id {
				h.deleteBackup(address)
			}
		}
		return nil
	})
}

func (h host) Load() (all []keeper.Record, _ error) {
	h.locked(func() { all = slices.Collect(maps.Values(h.disk.ledger)) })
	return all, nil
}

func (h host) Save(r keeper.Record) error {
	return h.instant(func() error { h.disk.ledger[r.ID] = r; return nil })
}

func (h host) Delete(r keeper.Record) error {
	return h.instant(func() error { delete(h.disk.ledger, r.ID); return nil })
}
