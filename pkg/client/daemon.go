package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/logfile"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

// ErrNoDaemon is returned by the calls that do not start a daemon.
var ErrNoDaemon = errors.New("the daemon is not running")

// Daemon describes the daemon, or returns [ErrNoDaemon].
func (c *Client) Daemon(ctx context.Context) (api.Daemon, error) {
	return stream[api.Daemon](ctx, c, request{method: http.MethodGet, path: "/v1/daemon", passive: true})
}

// StopDaemon ends the daemon, if there is one, and waits for that. Workspaces and their sessions go on.
func (c *Client) StopDaemon(ctx context.Context) error {
	info, err := stream[api.Daemon](ctx, c, request{method: http.MethodPost, path: "/v1/daemon/stop", passive: true})
	if errors.Is(err, ErrNoDaemon) {
		return nil
	}
	if err != nil {
		return err
	}
	return c.awaitDaemonExit(ctx, info.PID)
}

func (c *Client) dialLocal(ctx context.Context, passive bool) (*net.UnixConn, error) {
	conn, err := unixsock.Dial(ctx, c.home.DaemonSocket())
	switch {
	case err == nil:
		return conn, nil
	case passive && unixsock.Absent(err):
		return nil, ErrNoDaemon
	}
	// Any other failure is best explained by the attempt to start one.
	if conn, err = c.startDaemon(ctx); err != nil {
		return nil, sessionproto.Error(err)
	}
	return conn, nil
}

// startDaemon may race with other clients. The daemons settle that with their
// lock, and the losers exit with success.
func (c *Client) startDaemon(ctx context.Context) (*net.UnixConn, error) {
	if err := c.home.Prepare(); err != nil {
		return nil, err
	}
	ctx, cancel := timeouts.Within(ctx, 90*time.Second)
	defer cancel()
	var exited <-chan error
	for pause := time.Millisecond; ; pause = min(pause*9/8, 50*time.Millisecond) {
		if exited == nil {
			var err error
			if exited, err = c.spawnDaemon(); err != nil {
				return nil, problem.New(problem.Unavailable, "the daemon cannot be started: %w", err).Next("try `sbx daemon run`")
			}
		}
		select {
		case <-ctx.Done():
			return nil, problem.New(problem.Timeout, "the daemon did not start in time").Next("read its log: %s", c.home.DaemonLog())
		case err := <-exited:
			if err != nil {
				return nil, problem.New(problem.Unavailable, "the daemon did not start: %w", err).Next("try `sbx daemon run`")
			}
			exited = nil
		case <-time.After(pause):
		}
		if conn, err := unixsock.Dial(ctx, c.home.DaemonSocket()); err == nil {
			return conn, nil
		}
	}
}

// spawnDaemon gives a channel for how the process ends.
func (c *Client) spawnDaemon() (<-chan error, error) {
	cache, err := layout.FindCache()
	if err != nil {
		return nil, err
	}
	crashLog, err := logfile.OpenCrashLog(c.home.DaemonCrashLog())
	if err != nil {
		return nil, err
	}
	defer crashLog.Close()
	before, err := crashLog.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(cmp.Or(c.options.Program, "sbx"), "daemon", "run", "--on-demand")
	// The daemon has another working directory, so the paths must be absolute.
	cmd.Env = append(os.Environ(), "SBX_HOME="+string(c.home), "SBX_CACHE="+string(cache))
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", crashLog, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		if said, _ := os.ReadFile(c.home.DaemonCrashLog()); err != nil && int64(len(said)) > before {
			first, _, _ := strings.Cut(string(said[before:]), "\n")
			err = errors.New(strings.TrimPrefix(first, "sbx: "))
		}
		exited <- err
	}()
	return exited, nil
}

// awaitDaemonExit waits until the daemon has let go of the state directory, or another serves it.
func (c *Client) awaitDaemonExit(ctx context.Context, stopped int) error {
	for {
		if c.home != "" {
			if held, err := lock.Held(c.home.DaemonLock()); err != nil || !held {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
		if info, err := c.Daemon(ctx); err == nil && info.PID != stopped || err != nil && c.home == "" {
			return nil
		}
	}
}
