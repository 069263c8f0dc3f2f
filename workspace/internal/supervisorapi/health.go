package supervisorapi

import (
	"context"
	"errors"
	"net"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/internal/sys/unixsock"
)

// HealthStep is how often a supervisor is asked about its health while a reply is awaited.
const HealthStep = time.Second

// ErrStuck means that a supervisor or its runtime is alive and does not answer.
var ErrStuck = errors.New("it does not answer")

// stuckError is ErrStuck with its own words.
type stuckError struct{ cause *problem.Error }

func (e stuckError) Error() string   { return e.cause.Error() }
func (e stuckError) Unwrap() []error { return []error{e.cause, ErrStuck} }

// Stuck makes a problem an [ErrStuck], for the daemon too if a supervisor replies with it.
func Stuck(cause *problem.Error) error { return stuckError{cause} }

func stuckAfter() time.Duration { return timeouts.Scale(15 * time.Second) }

func silent() error {
	return Stuck(problem.New(problem.Unavailable, "the workspace's supervisor has not answered for %s", stuckAfter()).
		Next("try again later; or `sbx stop` ends it, and `sbx start` then boots from the disk"))
}

// peerOf gives the supervisor at the other end of conn, or 0.
func peerOf(conn *net.UnixConn) host.Process {
	peer, err := unixsock.Peer(conn)
	if err != nil {
		return 0
	}
	return host.Process(peer.Pid)
}

func checkNotStopped(supervisor host.Process) error {
	if !supervisor.Stopped() {
		return nil
	}
	return Stuck(problem.New(problem.Unavailable, "the workspace's supervisor, process %d, is stopped by a signal or a debugger", supervisor).
		Next("`kill -CONT %d` lets it go on, with nothing lost", supervisor))
}

// whileHealthy gives a context that ends with an [ErrStuck] when the supervisor in dir or its
// runtime hangs. No request has a time limit of its own, since a capture may rightly take an hour.
func whileHealthy(ctx context.Context, dir layout.Workspace) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(HealthStep):
			}
			// An older supervisor refuses the question, which shows well enough that it is alive.
			if c, err := exchange(ctx, dir, Request{Op: OpHealth}); err == nil {
				c.Close()
			} else if errors.Is(err, ErrStuck) {
				cancel(err)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
