package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"sbx/internal/sys/durable"
)

// Reassign lists the snapshots that belong to a workspace under its new name. They keep their own names,
// and one whose record cannot be read stays as it is. It can be repeated.
func (s *Store) Reassign(id, name string, belongs func(origin Origin, takenAt time.Time) bool) error {
	s.readers.RLock()
	defer s.readers.RUnlock()
	entries, err := os.ReadDir(s.home.Snapshots())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		var r record
		path := s.home.Snapshot(e.Name()).Record()
		if durable.ReadRecord(path, format, &r) == nil && r.Workspace != name && belongs(r.Origin, r.CreatedAt) {
			r.Workspace, r.WorkspaceID = name, id
			err = errors.Join(err, durable.WriteRecord(path, format, r))
		}
	}
	// Watchers go by the directory's time, and without this see the change only at their next full look.
	_ = os.Chtimes(s.home.Snapshots(), time.Time{}, time.Now())
	return err
}
