package driver

import "context"

// A Pruner is a driver that keeps files in the state directory or the cache
// which it can make again.
type Pruner interface {
	// Prune deletes them. No disk or saved memory is the worse for it, and
	// other calls may be under way.
	Prune(ctx context.Context) error
}
