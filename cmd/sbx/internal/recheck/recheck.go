// Package recheck ends work whose leave another process may take away.
package recheck

import (
	"context"
	"time"
)

// While gives a context that ends, with the error as its cause, when holds fails. That is asked each second.
func While(ctx context.Context, holds func() error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			if err := holds(); err != nil {
				cancel(err)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
