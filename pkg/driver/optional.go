package driver

import "context"

// A Pruner is a driver that keeps files in the state directory or the cache
// which it can make again.
type Pruner interface {
	// Prune deletes them. No disk or saved memory is the worse for it, and
	// other calls may be under way.
	Prune(ctx context.Context) error
}

// A Halter is a [Machine] that has work to do on its disk before a guest that has shut down is killed.
type Halter interface {
	// Halt leaves the guest frozen for Kill. After a failure the disk is as Kill alone would leave it.
	Halt(ctx context.Context) error
}

// A DiskSnapshotter is a [Machine] that can save its disk without its memory. Either method may
// return [errors.ErrUnsupported], having done nothing, for a guest that an older runtime restored.
type DiskSnapshotter interface {
	// SnapshotDisk is [Machine.Snapshot] for the disk and the volumes alone.
	SnapshotDisk(ctx context.Context, disk string) error

	// DiskChanges gives a count that differs from any earlier one of this machine if the guest has written
	// and synced something since a snapshot that followed that one. Snapshots themselves leave it as it is.
	DiskChanges(ctx context.Context) (uint64, error)
}
