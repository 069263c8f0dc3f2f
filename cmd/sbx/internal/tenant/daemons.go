package tenant

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/client"
)

// errClosed means that the operator's daemon is on its way out.
var errClosed = errors.New("the daemon is stopping, and has done nothing")

// Dial connects to a tenant's daemon, and starts that if need be. It never starts the operator's.
func (s *Store) Dial(ctx context.Context, name string) (*net.UnixConn, error) {
	conn, err := s.connect(ctx, name)
	if name == "" || !unixsock.Absent(err) {
		return conn, err
	}
	ctx, cancel := timeouts.Within(ctx, 90*time.Second)
	defer cancel()
	held, err := s.lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	var exited <-chan error
	for pause := time.Millisecond; ; pause = min(pause*9/8, 50*time.Millisecond) {
		if conn, err := s.connect(ctx, name); !unixsock.Absent(err) {
			return conn, err
		}
		if s.closed.Load() && exited == nil {
			return nil, problem.New(problem.Unavailable, "%w", errClosed).Next("try again, which starts a new daemon")
		}
		if exited == nil {
			if exited, err = s.spawn(name); err != nil {
				return nil, s.notStarted(name, err)
			}
		}
		select {
		case <-ctx.Done():
			return nil, s.notStarted(name, context.Cause(ctx))
		case err := <-exited:
			if exited = nil; err != nil {
				return nil, s.notStarted(name, err)
			}
		case <-time.After(pause):
		}
	}
}

func (s *Store) notStarted(name string, cause error) error {
	return problem.New(problem.Unavailable, "the daemon of the tenant %s did not start: %v", name, cause).Next("read its log: %s", s.home.Tenant(name).CrashLog())
}

// lock is held while a tenant's daemon is started or stopped, and while the tenant is removed.
func (s *Store) lock(ctx context.Context, name string) (*os.File, error) {
	held, err := lock.Wait(ctx, s.home.Tenant(name).Lock())
	if _, gone := s.read(name); err != nil && gone != nil {
		return nil, gone
	}
	return held, err
}

// connect starts nothing.
func (s *Store) connect(ctx context.Context, name string) (*net.UnixConn, error) {
	if name == "" {
		return unixsock.Dial(ctx, s.home.DaemonSocket())
	}
	r, err := s.read(name)
	if err != nil {
		return nil, err
	}
	conn, err := unixsock.Dial(ctx, s.Home(name).DaemonSocket())
	if err != nil || r.UID == 0 {
		return conn, err
	}
	// The socket is in the tenant's own directory, where a link could lead to another's.
	if peer, err := unixsock.Peer(conn); err != nil || int(peer.Uid) != r.UID {
		conn.Close()
		return nil, problem.New(problem.Conflict, "another user answers at the socket of the tenant %s", name).Next("end that process, and delete %s", s.Home(name).DaemonSocket())
	}
	return conn, nil
}

// Client has the owner's powers in a tenant's daemon, and sends none of this process's environment.
func (s *Store) Client(name string) (*client.Client, error) {
	return client.New(client.Options{Dial: func(ctx context.Context, start bool) (*net.UnixConn, error) {
		if start {
			return s.Dial(ctx, name)
		}
		conn, err := s.connect(ctx, name)
		if unixsock.Absent(err) {
			err = client.ErrNoDaemon
		}
		return conn, err
	}})
}

// Resume starts the daemons that have work which no request would start: timers, leases and recovery.
// One that runs already makes way if it is of another build.
func (s *Store) Resume(ctx context.Context) error {
	if _, err := os.Stat(s.home.TenantProgram()); err == nil {
		if err := s.shareProgram(); err != nil {
			return err
		}
	}
	return errors.Join(s.sweep(), s.each(4, func(name string) error {
		home := s.Home(name)
		if count(home.Workspaces())+count(home.Removed())+count(home.Snapshots()) == 0 {
			return nil
		}
		c, err := s.Client(name)
		if err == nil {
			_, err = c.Secrets(ctx) // any call that is no mere watcher will do
		}
		return err
	}))
}

// Close stops the tenants' daemons, and keeps this Store from starting more. Workspaces go on.
func (s *Store) Close(ctx context.Context) error {
	s.closed.Store(true)
	return s.each(maxTenants, func(name string) error {
		held, err := s.lock(ctx, name)
		if err != nil {
			return err
		}
		defer held.Close()
		return s.stop(ctx, name)
	})
}

// each goes on after a failure: one sick tenant must harm no other.
func (s *Store) each(atOnce int, do func(name string) error) error {
	all, err := s.Names()
	failures := make([]error, len(all))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, name := range all {
		group.Go(func() error {
			if err := do(name); err != nil && !problem.Is(err, problem.NotFound) {
				failures[i] = fmt.Errorf("the tenant %s: %w", name, err)
			}
			return nil
		})
	}
	return errors.Join(err, group.Wait(), errors.Join(failures...))
}

// stop returns when the daemon has let go of the state directory. The caller holds the tenant's lock.
func (s *Store) stop(ctx context.Context, name string) error {
	c, err := s.Client(name)
	for err == nil {
		if held, err := lock.Held(s.Home(name).DaemonLock()); err != nil || !held {
			return err
		}
		if err = c.StopDaemon(ctx); err == nil {
			select {
			case <-ctx.Done():
				err = context.Cause(ctx)
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	return err
}
