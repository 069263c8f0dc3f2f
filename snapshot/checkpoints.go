package snapshot

import (
	"cmp"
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
