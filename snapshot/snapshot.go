// Package snapshot keeps the snapshots of a state directory.
//
// A snapshot is a machine directory with a name, and nothing writes to that machine. It
// shares files with the workspaces and snapshots of its lineage, but depends on
// none of them: each may be removed at any time, and the space of a file is
// freed with the last that needs it.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/attempt"
	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const format = 1

// Origin is what a snapshot remembers of its workspace, besides the machine.
type Origin struct {
	Workspace string `json:"workspace"`
	// WorkspaceID tells that workspace from others that have had its name. Older snapshots have none.
	WorkspaceID string            `json:"workspace_id,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	// Labels only describe it. A workspace made from it gets none of them.
	Labels map[string]string `json:"labels,omitempty"`
	// Branch and Commit are the HEAD of the first checkout, as last seen.
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`

	Containment api.Containment `json:"containment,omitzero"`
	// ExpiresAt is set on one that an expiry kept.
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
	// CheckpointOf is the ID of the workspace, if its timer took the snapshot. The number then
	// orders the series whatever the clock does, and DiskVersion tells whether the disk has changed since.
	CheckpointOf     string `json:"checkpoint_of,omitempty"`
	CheckpointNumber int    `json:"checkpoint_number,omitempty"`
	DiskVersion      string `json:"disk_version,omitempty"`
}

type record struct {
	Origin
	CreatedAt time.Time `json:"created_at"`
	// Attempt is the one that took it, if that had an ID.
	Attempt string `json:"attempt,omitempty"`
}

// A Store is the snapshots of one state directory.
type Store struct {
	home     layout.Home
	machines *machine.Store
	// readers keeps a snapshot from being removed while it is listed or pinned.
	readers sync.RWMutex
	*removals
}

// removals is what deleting a snapshot waits for and sets off. It is apart so that a Store stays comparable.
type removals struct {
	// cloning counts the clones of each that are under way, and its lock comes before readers.
	// A clone does not hold a lock, because the room for it may be made by discarding snapshots.
	cloning map[string]int
	cloned  *sync.Cond
	// discarded has those that go with the end of their last clone.
	discarded map[string]bool

	after func()
	admit func(ctx context.Context, name string, staged layout.Machine) (release func(), _ error)
}

func NewStore(home layout.Home, machines *machine.Store) *Store {
	return &Store{home: home, machines: machines, removals: &removals{
		cloning: map[string]int{}, cloned: sync.NewCond(new(sync.Mutex)), discarded: map[string]bool{}, after: func() {},
	}}
}

// AfterRemoval has do called whenever a snapshot has been removed. It comes before any other use of the store.
func (s *Store) AfterRemoval(do func()) { s.after = do }

// BeforeCommit has admit asked about each new snapshot once it is whole. release is called when that is listed, or
// has failed. It comes before any other use of the store.
func (s *Store) BeforeCommit(admit func(ctx context.Context, name string, staged layout.Machine) (release func(), _ error)) {
	s.admit = admit
}

// Take makes a snapshot of the machine that capture writes. It is listed whole or not at all.
func (s *Store) Take(ctx context.Context, name string, origin Origin, capture func(dst layout.Machine) error) (api.Snapshot, error) {
	return s.TakeAsOf(ctx, name, origin, time.Time{}, capture)
}

// TakeAsOf is Take for a machine that was captured earlier. The zero time is now.
func (s *Store) TakeAsOf(ctx context.Context, name string, origin Origin, at time.Time, capture func(dst layout.Machine) error) (api.Snapshot, error) {
	if err := names.CheckSnapshot(name); err != nil {
		return api.Snapshot{}, err
	}
	taken := problem.New(problem.Exists, "there is already a snapshot named %s", name).
		Next("choose another name, or remove it with `sbx snapshot rm %s`", name)
	if s.Exists(name) {
		return api.Snapshot{}, taken
	}
	dir, release, err := s.machines.Stage()
	if err != nil {
		return api.Snapshot{}, err
	}
	defer release()
	staged := layout.Snapshot(dir)
	if err := capture(staged.Machine()); err != nil {
		return api.Snapshot{}, err
	}
	if err := durable.WriteRecord(staged.Record(), format, record{origin, cmp.Or(at, time.Now()).UTC(), attempt.ID(ctx)}); err != nil {
		return api.Snapshot{}, err
	}
	if s.admit != nil {
		admitted, err := s.admit(ctx, name, staged.Machine())
		if err != nil {
			return api.Snapshot{}, err
		}
		defer admitted()
	}
	if err := cmp.Or(fault.At("snapshot-staged"), context.Cause(ctx)); err != nil {
		return api.Snapshot{}, err
	}
	if err := durable.RenameNew(dir, string(s.home.Snapshot(name))); errors.Is(err, fs.ErrExist) {
		return api.Snapshot{}, taken
	} else if err != nil {
		return api.Snapshot{}, err
	}
	return s.describe(name), nil
}

// Find describes the snapshot that was taken by the attempt in ctx.
func (s *Store) Find(ctx context.Context) (_ api.Snapshot, found bool, _ error) {
	entries, err := os.ReadDir(s.home.Snapshots())
	for _, e := range entries {
		if r, _, _ := s.read(e.Name()); r.Attempt != "" && r.Attempt == attempt.ID(ctx) {
			return s.describe(e.Name()), true, nil
		}
	}
	return api.Snapshot{}, false, err
}

// Exists reports whether the name is in use.
func (s *Store) Exists(name string) bool {
	_, err := os.Lstat(string(s.home.Snapshot(name)))
	return err == nil
}

func (s *Store) find(name string) (layout.Snapshot, error) {
	if names.CheckSnapshot(name) != nil || !s.Exists(name) {
		return "", problem.New(problem.NotFound, "there is no snapshot named %q", name).Next("`sbx snapshot ls` lists them")
	}
	return s.home.Snapshot(name), nil
}

// Inspect reads a snapshot's records.
func (s *Store) Inspect(name string) (Origin, machine.Record, error) {
	r, m, err := s.read(name)
	return r.Origin, m, err
}

func (s *Store) read(name string) (r record, m machine.Record, err error) {
	dir, err := s.find(name)
	if err != nil {
		return r, m, err
	}
	recordErr := durable.ReadRecord(dir.Record(), format, &r)
	m, err = machine.Read(dir.Machine())
	return r, m, cmp.Or(recordErr, err)
}

// Clone makes dst a machine with the snapshot's contents.
func (s *Store) Clone(ctx context.Context, name string, dst layout.Machine) error {
	s.cloned.L.Lock()
	s.cloning[name]++
	s.cloned.L.Unlock()
	defer s.endClone(name)
	dir, err := s.find(name)
	if err != nil {
		return err
	}
	return s.machines.Clone(ctx, dir.Machine(), dst)
}

func (s *Store) endClone(name string) {
	s.cloned.L.Lock()
	if s.cloning[name]--; s.cloning[name] == 0 {
		delete(s.cloning, name)
		s.cloned.Broadcast()
	}
	discarded := s.discarded[name]
	s.cloned.L.Unlock()
	if discarded {
		_ = s.Discard(name) // At worst it stays listed, for the next thinning or the user to remove.
	}
}

// List gives every snapshot, damaged ones too, oldest first.
func (s *Store) List() ([]api.Snapshot, error) {
	s.readers.RLock()
	defer s.readers.RUnlock()
	entries, err := os.ReadDir(s.home.Snapshots())
	list := []api.Snapshot{}
	for _, e := range entries {
		if e.IsDir() && names.CheckSnapshot(e.Name()) == nil {
			list = append(list, s.describe(e.Name()))
		}
	}
	slices.SortStableFunc(list, func(a, b api.Snapshot) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list, err
}

func (s *Store) describe(name string) api.Snapshot {
	r, m, err := s.read(name)
	info := api.Snapshot{
		Name: name, Workspace: r.Workspace, CreatedAt: r.CreatedAt, Memory: machine.HasMemory(s.home.Snapshot(name).Machine()),
		Driver: m.Driver, Template: m.Template, Repo: m.Repo, Ref: m.Ref, Branch: r.Branch, Commit: r.Commit,
		CPUs: m.Shape.CPUs, MemoryBytes: m.Shape.MemoryBytes, DiskBytes: m.Shape.DiskBytes,
		ExpiresAt: r.ExpiresAt, Checkpoint: r.CheckpointOf != "", Labels: map[string]string{},
	}
	maps.Copy(info.Labels, r.Labels)
	if err != nil {
		info.Problem = err.Error()
	}
	return info
}

// Remove deletes a snapshot. What was made from it is not affected.
func (s *Store) Remove(name string) error { return s.remove(name, true) }

// Discard is Remove, but leaves a snapshot that is being cloned to go when that is over, and does not wait.
func (s *Store) Discard(name string) error { return s.remove(name, false) }

func (s *Store) remove(name string, wait bool) error {
	purge, err := s.retire(name, wait)
	if purge == nil {
		return err
	}
	defer s.after()
	return purge()
}

func (s *Store) retire(name string, wait bool) (purge func() error, err error) {
	s.cloned.L.Lock()
	defer s.cloned.L.Unlock()
	for s.cloning[name] > 0 {
		if !wait {
			s.discarded[name] = true
			return nil, nil
		}
		s.cloned.Wait()
	}
	delete(s.discarded, name)
	s.readers.Lock()
	defer s.readers.Unlock()
	dir, err := s.find(name)
	if err != nil {
		return nil, err
	}
	return s.machines.Retire(string(dir))
}
