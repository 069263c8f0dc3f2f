package driver

import "context"

// A Grower is a driver whose disks have a size of their own. Other drivers take
// the size from the [Spec] at each start.
type Grower interface {
	// GrowDisk enlarges a disk that has no guest and no saved memory, keeping
	// its files. The guest takes up the room as it boots. A disk that is that
	// large already stays as it is, and a crash leaves the old size or the new.
	GrowDisk(ctx context.Context, dir string, bytes int64) error
}
