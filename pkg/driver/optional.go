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
