package volumes

import (
	"errors"
	"io/fs"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// An Identity is all of a volume but its data.
type Identity struct {
	Name string `json:"name"`
	record
}

// Identify reads a volume's record, for another host.
func (s *Store) Identify(name string) (Identity, error) {
	r, err := s.read(name)
	return Identity{name, r}, err
}

// Adopt publishes, from the empty scratch directory staged, a volume whose data is about to arrive with a
// workspace. [Store.MendTag] then marks that data. An adoption that was cut short can be repeated.
func (s *Store) Adopt(v Identity, staged string) error {
	if err := names.CheckVolume(v.Name); err != nil {
		return err
	}
	if v.Kind == "" {
		return problem.New(problem.Invalid, "the volume %s has no data", v.Name).Next("back the workspace up again")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, err := s.read(v.Name); err == nil && r.ID == v.ID && s.awaitsData(v.Name) {
		return nil
	}
	if err := durable.WriteRecord(layout.Volume(staged).Record(), format, v.record); err != nil {
		return err
	}
	err := durable.RenameNew(staged, string(s.home.Volume(v.Name)))
	if errors.Is(err, fs.ErrExist) {
		return problem.New(problem.Exists, "there is already a volume named %s", v.Name)
	}
	return err
}

func (s *Store) awaitsData(name string) bool {
	return !exists(s.home.Volume(name).Data()) && s.holders()[name] == ""
}

// Disown undoes Adopt after a failure. At worst the volume stays listed, as one whose data is missing.
func (s *Store) Disown(name string, retire func(dir string) (purge func() error, err error)) {
	if purge, err := s.Retire(name, retire); err == nil {
		_ = purge()
	}
}
