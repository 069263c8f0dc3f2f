// Package volumes keeps the disks that outlive workspaces.
//
// A volume's data is in one place: at home, or in the machine of the workspace
// that has it. One rename moves it, so no crash can lose it or lend it twice,
// and whatever captures that machine copies it along.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

const format = 1

type record struct {
	// ID tells it from an earlier volume of the same name.
	ID        string    `json:"id"`
	Bytes     int64     `json:"bytes"`
	CreatedAt time.Time `json:"created_at"`
	// Kind is empty until a driver has made the data.
	Kind string `json:"kind,omitempty"`
}

type tag struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// A Store is the volumes of one state directory.
type Store struct {
	home layout.Home
	// claims gives the volumes that a workspace is to have for as long as it exists.
	claims func(workspace string) []api.Mount
	mu     sync.Mutex
}

// NewStore takes the function that reads which volumes a workspace was made with.
func NewStore(home layout.Home, claims func(workspace string) []api.Mount) *Store {
	return &Store{home: home, claims: claims}
}

// Create publishes a volume with a new ID from the empty scratch directory staged.
func (s *Store) Create(name, id string, bytes int64, staged string) (api.Volume, error) {
	if err := names.CheckVolume(name); err != nil {
		return api.Volume{}, err
	}
	r := record{ID: id, Bytes: bytes, CreatedAt: time.Now().UTC()}
	if err := durable.WriteRecord(layout.Volume(staged).Record(), format, r); err != nil {
		return api.Volume{}, err
	}
	err := durable.RenameNew(staged, string(s.home.Volume(name)))
	if errors.Is(err, fs.ErrExist) {
		err = problem.New(problem.Exists, "there is already a volume named %s", name).Next("use it with --volume %s:PATH, or choose another name", name)
	}
	return api.Volume{Name: name, SizeBytes: bytes, CreatedAt: r.CreatedAt}, err
}

// Find describes a volume as it was made, if it has that ID.
func (s *Store) Find(name, id string) (_ api.Volume, found bool) {
	r, err := s.read(name)
	return api.Volume{Name: name, SizeBytes: r.Bytes, CreatedAt: r.CreatedAt}, err == nil && r.ID == id
}

func (s *Store) read(name string) (r record, err error) {
	if _, err := os.Lstat(string(s.home.Volume(name))); err != nil || names.CheckVolume(name) != nil {
		return r, problem.New(problem.NotFound, "there is no volume named %q", name).Next("`sbx volume ls` lists them, and `sbx volume create` makes one")
	}
	err = durable.ReadRecord(s.home.Volume(name).Record(), format, &r)
	return r, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Owner names the volume whose data is in dir. It is empty for a copy, and for nothing.
func Owner(dir string) string {
	var t tag
	_ = durable.ReadRecord(layout.VolumeTag(dir), format, &t)
	return t.Name
}

// holders gives the workspace of each volume that has one. The data is at home
// between a restore and the next start, and is that workspace's all the same.
func (s *Store) holders() map[string]string {
	holders := map[string]string{}
	workspaces, _ := os.ReadDir(s.home.Workspaces())
	for _, w := range workspaces {
		for _, mount := range s.claims(w.Name()) {
			holders[mount.Volume] = cmp.Or(holders[mount.Volume], w.Name())
		}
		for i := range driver.MaxVolumes {
			if name := Owner(driver.VolumeDir(s.home.Workspace(w.Name()).Machine().Disk(), i)); name != "" {
				holders[name] = w.Name()
			}
		}
	}
	return holders
}

// Undisturbed runs the move of a workspace's directory, during which a search for a volume's holder could miss it.
func (s *Store) Undisturbed(move func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return move()
}

func inUse(name, holder string) error {
	return problem.New(problem.Conflict, "the volume %s is in use by %s", name, holder).Next("a volume has one workspace at a time, until that is removed; a fork gets a copy")
}

// List describes every volume, damaged ones too, by name.
func (s *Store) List() ([]api.Volume, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := os.ReadDir(s.home.Volumes())
	list, holders := []api.Volume{}, s.holders()
	for _, e := range entries {
		r, err := s.read(e.Name())
		v := api.Volume{Name: e.Name(), SizeBytes: r.Bytes, CreatedAt: r.CreatedAt, Kind: r.Kind, Workspace: holders[e.Name()]}
		if err != nil {
			v.Problem = err.Error()
		} else if r.Kind != "" && v.Workspace == "" && !exists(s.home.Volume(v.Name).Data()) {
			v.Problem = "its data is missing, unless a workspace that had it is just being removed"
		}
		if !problem.Is(err, problem.NotFound) {
			list = append(list, v)
		}
	}
	return list, err
}

// Check says whether a volume is there to be lent to a workspace on a driver, and gives its size.
func (s *Store) Check(name, workspace string, d driver.Volumes) (bytes int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.available(name, workspace, d)
	return r.Bytes, err
}

func (s *Store) available(name, workspace string, d driver.Volumes) (record, error) {
	r, err := s.read(name)
	switch {
	case err != nil || r.Kind == "":
		return r, err
	case r.Kind != d.VolumeKind():
		return r, problem.New(problem.Conflict, "the volume %s is for %s workspaces, and this is a %s one", name, r.Kind, d.VolumeKind()).
			Next("choose another --driver, or copy its files to a new volume with `sbx cp`")
	case !exists(s.home.Volume(name).Data()):
		return r, inUse(name, cmp.Or(s.holders()[name], "a workspace that is being removed"))
	}
	if holder := s.holders()[name]; holder != "" && holder != workspace {
		return r, inUse(name, holder)
	}
	return r, nil
}

// Lend moves a volume's data to dst, in a machine that is not running.
func (s *Store) Lend(ctx context.Context, name, workspace string, d driver.Volumes, dst string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.available(name, workspace, d)
	dir := s.home.Volume(name)
	if err == nil && r.Kind == "" {
		err = makeData(ctx, dir, name, r, d)
	}
	if err != nil {
		return err
	}
	return move(dir.Data(), dst)
}

func makeData(ctx context.Context, dir layout.Volume, name string, r record, d driver.Volumes) error {
	// An attempt that was cut short may have left some, in which nothing was ever kept.
	if err := os.RemoveAll(dir.Data()); err != nil {
		return err
	}
	if err := d.NewVolume(ctx, dir.Data(), r.Bytes); err != nil {
		return err
	}
	if err := durable.WriteRecord(layout.VolumeTag(dir.Data()), format, tag{name, r.ID}); err != nil {
		return err
	}
	r.Kind = d.VolumeKind()
	return durable.WriteRecord(dir.Record(), format, r)
}

func move(from, to string) error {
	if err := durable.RenameNew(from, to); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(from))
}

// MendTag is for the place where a workspace that has a volume keeps it. If the volume's data
// is nowhere else, then what is there is no copy, and gets its damaged or missing tag anew.
func (s *Store) MendTag(name, data string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, err := s.read(name)
	if Owner(data) != "" || err != nil || r.Kind == "" || !exists(data) || exists(s.home.Volume(name).Data()) {
		return nil
	}
	for _, parent := range []string{s.home.Workspaces(), s.home.Scratch(), s.home.Removed()} {
		entries, err := os.ReadDir(parent)
		if err != nil {
			return err
		}
		for _, e := range entries {
			for i := range driver.MaxVolumes {
				if Owner(driver.VolumeDir(layout.Workspace(filepath.Join(parent, e.Name())).Machine().Disk(), i)) == name {
					return nil
				}
			}
		}
	}
	return durable.WriteRecord(layout.VolumeTag(data), format, tag{name, r.ID})
}

// TakeBack brings home the volumes of a machine that is about to be deleted. After an error it must not be.
func (s *Store) TakeBack(m layout.Machine) error {
	for i := range driver.MaxVolumes {
		if data := driver.VolumeDir(m.Disk(), i); exists(layout.VolumeTag(data)) {
			if err := s.takeBack(data); err != nil {
				return fmt.Errorf("keep the volume in %s: %w", data, err)
			}
		}
	}
	return nil
}

func (s *Store) takeBack(data string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var t tag
	if err := durable.ReadRecord(layout.VolumeTag(data), format, &t); err != nil {
		return err
	}
	if err := fault.At("volume-returning"); err != nil {
		return err
	}
	// A damaged record is no reason to lose the data. Only a removal is.
	if r, err := s.read(t.Name); problem.Is(err, problem.NotFound) || err == nil && r.ID != t.ID {
		return nil
	}
	return move(data, s.home.Volume(t.Name).Data())
}

// Retire passes the directory of a volume that no workspace has to retire.
func (s *Store) Retire(name string, retire func(dir string) (purge func() error, err error)) (purge func() error, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.read(name); problem.Is(err, problem.NotFound) || errors.Is(err, durable.ErrNewer) {
		return nil, err
	}
	if holder := s.holders()[name]; holder != "" {
		return nil, inUse(name, holder)
	}
	return retire(string(s.home.Volume(name)))
}
