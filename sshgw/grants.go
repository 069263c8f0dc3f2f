package sshgw

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const (
	grantsFormat = 1
	maxGrants    = 10000
	maxKeyName   = 256
)

// Grants are the keys that may log in over TCP. One process changes them, and any may read them.
type Grants struct {
	home layout.Home

	mu      sync.Mutex
	keys    []api.Key   // nil until they have been read
	file    fs.FileInfo // what they were read from, or nil for no file
	changed chan struct{}
}

// NewGrants reads nothing yet, so a damaged file keeps keys out and does no other harm.
func NewGrants(home layout.Home) *Grants { return &Grants{home: home, changed: make(chan struct{})} }

func (g *Grants) load() error {
	file, _ := os.Stat(g.home.SSHGrants()) // the read says what is wrong
	if g.keys != nil && durable.Unchanged(g.file, file) {
		return nil
	}
	g.keys, g.file = nil, file
	var keys []api.Key
	if err := durable.ReadRecord(g.home.SSHGrants(), grantsFormat, &keys); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return problem.New(problem.Conflict, "%w", err).Next("%s", cmp.Or(problem.From(err).Hint, "mend that file, or delete it and add the keys again"))
	}
	g.keys = append([]api.Key{}, keys...)
	return nil
}

// List gives the keys, oldest first.
func (g *Grants) List() ([]api.Key, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	err := g.load()
	return slices.Clone(g.keys), err
}

// Add gives the keys that it has granted.
func (g *Grants) Add(req api.KeyRequest) ([]api.Key, error) {
	added, err := parseKeys(req.PublicKeys)
	for _, name := range req.Workspaces {
		err = cmp.Or(err, names.CheckWorkspace(name))
	}
	if err != nil {
		return nil, err
	}
	if req.LifetimeMS < 0 || req.LifetimeMS > units.MaxDuration.Milliseconds() {
		return nil, problem.New(problem.Invalid, "a lifetime of %d ms is out of range", req.LifetimeMS).Next("use 0 for no limit")
	}
	now := time.Now().UTC()
	for i := range added {
		key := &added[i]
		key.Name, key.AddedAt = cmp.Or(req.Name, key.Name), now
		key.Workspaces = append([]string{}, slices.Compact(slices.Sorted(slices.Values(req.Workspaces)))...)
		if req.LifetimeMS > 0 {
			key.ExpiresAt = new(now.Add(time.Duration(req.LifetimeMS) * time.Millisecond))
		}
		if len(key.Name) > maxKeyName {
			return nil, problem.New(problem.Invalid, "a key's name is over %d bytes", maxKeyName).Next("give a shorter one with --name")
		}
	}
	return added, g.update(func(keys []api.Key) ([]api.Key, error) {
		for _, key := range added {
			keys = append(slices.DeleteFunc(keys, func(old api.Key) bool { return old.Fingerprint == key.Fingerprint }), key)
		}
		if len(keys) > maxGrants {
			return nil, problem.New(problem.Conflict, "that would make more than %d keys", maxGrants).Next("`sbx key rm` removes some")
		}
		return keys, nil
	})
}

// Remove revokes the keys with that name or fingerprint, and gives them.
func (g *Grants) Remove(which string) (removed []api.Key, err error) {
	err = g.update(func(keys []api.Key) (kept []api.Key, _ error) {
		for _, key := range keys {
			if which != "" && (key.Name == which || key.Fingerprint == which || key.Fingerprint == "SHA256:"+which) {
				removed = append(removed, key)
			} else {
				kept = append(kept, key)
			}
		}
		if removed == nil {
			return nil, problem.New(problem.NotFound, "no key has the name or fingerprint %q", which).Next("`sbx key ls` lists them")
		}
		return kept, nil
	})
	return removed, err
}

// Rename gives the keys that were granted a workspace, before it was renamed at that time, its new name in place of the old.
func (g *Grants) Rename(from, to string, at time.Time) error {
	follows := func(key api.Key) bool { return !key.AddedAt.After(at) && slices.Contains(key.Workspaces, from) }
	if keys, err := g.List(); !slices.ContainsFunc(keys, follows) {
		return err
	}
	return g.update(func(keys []api.Key) ([]api.Key, error) {
		for i, key := range keys {
			if follows(key) {
				renamed := slices.Clone(key.Workspaces)
				renamed[slices.Index(renamed, from)] = to
				slices.Sort(renamed)
				keys[i].Workspaces = slices.Compact(renamed)
			}
		}
		return keys, nil
	})
}

func (g *Grants) update(change func([]api.Key) ([]api.Key, error)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.load(); err != nil {
		return err
	}
	keys, err := change(slices.Clone(g.keys))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(g.home.SSH(), 0o700); err != nil {
		return err
	}
	keys = append([]api.Key{}, keys...)
	if err := durable.WriteRecord(g.home.SSHGrants(), grantsFormat, keys); err != nil {
		return err
	}
	close(g.changed)
	g.keys, g.changed = nil, make(chan struct{})
	return nil
}

// find gives a key that has not expired, and a channel that is closed when this process changes the grants.
func (g *Grants) find(fingerprint string) (key api.Key, found bool, changed <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.load() // `sbx key ls` reports it
	for _, key := range g.keys {
		if key.Fingerprint == fingerprint && (key.ExpiresAt == nil || time.Now().Before(*key.ExpiresAt)) {
			return key, true, g.changed
		}
	}
	return api.Key{}, false, g.changed
}

func opens(key api.Key, workspace string) bool {
	return len(key.Workspaces) == 0 || slices.Contains(key.Workspaces, workspace)
}

// enforce calls end once the key no longer opens the workspace.
func (g *Grants) enforce(ctx context.Context, fingerprint, workspace string, end context.CancelCauseFunc) {
	for ctx.Err() == nil {
		key, found, changed := g.find(fingerprint)
		if !found || !opens(key, workspace) {
			end(problem.New(problem.Conflict, "your key's access to %s has ended", workspace).Next("ask its owner to grant it again"))
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(time.Second):
			// Another process may change the file, and a timer for the expiry itself would be late by any time that the host sleeps.
		}
	}
}
