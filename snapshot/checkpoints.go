package snapshot

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"sbx/internal/sys/durable"
)

// CheckpointInfix follows the workspace's name in that of each checkpoint, so that they are found without reading every record.
const CheckpointInfix = "-checkpoint-"

// A Checkpoint is a snapshot that a workspace's timer took.
type Checkpoint struct {
	Origin
	Name      string
	CreatedAt time.Time
}

// Checkpoints gives those of the workspace with that ID, oldest first. One whose record is damaged counts as an ordinary snapshot.
func (s *Store) Checkpoints(id string) (all []Checkpoint, _ error) {
	entries, err := os.ReadDir(s.home.Snapshots())
	for _, e := range entries {
		var r record
		if strings.Contains(e.Name(), CheckpointInfix) && durable.ReadRecord(s.home.Snapshot(e.Name()).Record(), format, &r) == nil && r.CheckpointOf == id && id != "" {
			all = append(all, Checkpoint{r.Origin, e.Name(), r.CreatedAt})
		}
	}
	slices.SortStableFunc(all, func(a, b Checkpoint) int { return cmp.Compare(a.CheckpointNumber, b.CheckpointNumber) })
	return all, err
}

// KeepCheckpoints makes ordinary snapshots of those of the workspace with that ID, so that they outlast it. It can be repeated.
func (s *Store) KeepCheckpoints(id string) error {
	s.readers.RLock()
	defer s.readers.RUnlock()
	series, err := s.Checkpoints(id)
	for _, c := range series {
		var r record
		path := s.home.Snapshot(c.Name).Record()
		failure := durable.ReadRecord(path, format, &r)
		if failure == nil {
			r.WorkspaceID, r.CheckpointOf, r.CheckpointNumber, r.DiskVersion = id, "", 0, ""
			failure = durable.WriteRecord(path, format, r)
		}
		err = errors.Join(err, failure)
	}
	if len(series) > 0 {
		_ = os.Chtimes(s.home.Snapshots(), time.Time{}, time.Now()) // for watchers, as in Reassign
	}
	return err
}
