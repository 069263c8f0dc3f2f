package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/state/layout"
)

var errDaemon = errors.New("the daemon cannot run")

// startDaemon runs the operator's daemon in this process, and returns once that serves. It takes the place
// of one that a command has started, and starts again after `sbx daemon stop`, since nothing else would.
func (n *node) startDaemon(ctx context.Context, cache layout.Cache, fail func(error)) (stop func(), _ error) {
	c, err := n.store.Client("")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for ctx.Err() == nil {
			err := daemon.Run(ctx, n.home, cache)
			if errors.Is(err, daemon.ErrRunning) {
				err = c.StopDaemon(ctx)
			} else if _, gone := os.Stat(n.home.Node().Identity()); err == nil {
				err = gone
			}
			if err != nil && ctx.Err() == nil {
				cancel(fmt.Errorf("%w: %w", errDaemon, err))
				fail(context.Cause(ctx))
			}
		}
	}()
	stop = func() {
		cancel(nil)
		<-ended
	}
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if info, err := c.Daemon(ctx); err == nil && info.PID == os.Getpid() {
			return stop, nil
		}
	}
	stop()
	return nil, context.Cause(ctx)
}
