// Package daemon serves the HTTP API of one state directory.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"sbx/internal/caller"
	"sbx/internal/layout"
	"sbx/internal/lock"
	"sbx/internal/logfile"
	"sbx/internal/patience"
	"sbx/internal/problem"
	"sbx/internal/unixsock"
	"sbx/internal/version"
	"sbx/pkg/api"
	"sbx/workspace"
)

// drainLimit is how long operations have to finish when the daemon is told to
// stop. Those that are left are canceled, and so undone.
const drainLimit = 20 * time.Second

// ErrRunning means that the state directory has a daemon already.
var ErrRunning = errors.New("a daemon is already running")

type daemon struct {
	info       api.Daemon
	log        *slog.Logger
	workspaces *workspace.Manager
	program    program
	gateway    *gateway

	// quitting is canceled by quit, or with the context of Run.
	quitting context.Context
	quit     func()

	mu     sync.Mutex
	active int // requests that are not mere watchers
}

// Run serves until ctx ends or a client stops it. Workspaces go on without it.
func Run(ctx context.Context, home layout.Home, cache layout.Cache) error {
	if err := home.Prepare(); err != nil {
		return err
	}
	held, err := claim(ctx, home)
	if err != nil {
		return err
	}
	defer held.Close()
	d := &daemon{
		info:    api.Daemon{Version: version.String(), PID: os.Getpid(), Home: string(home), Cache: string(cache), StartedAt: time.Now().UTC()},
		log:     slog.New(slog.NewTextHandler(logfile.New(home.DaemonLog()), nil)),
		program: findProgram(),
	}
	d.quitting, d.quit = context.WithCancel(ctx)
	defer d.quit()
	if d.workspaces, err = workspace.Open(home, cache, d.log); err != nil {
		return err
	}
	listener, err := unixsock.Listen(home.DaemonSocket())
	if err != nil {
		return fmt.Errorf("listen on %s: %w", home.DaemonSocket(), err)
	}
	defer d.openGateway(home)()
	d.log.Info("serving", "version", d.info.Version, "pid", d.info.PID)
	defer d.workspaces.KeepTimers(d.quitting)()
	go d.quitWhenDeleted(held)
	go d.workspaces.SettleLeases(d.quitting)
	go d.workspaces.ExpireAudits(d.quitting)
	return d.serve(ownerOnly{listener})
}

// claim takes the daemon's lock, waiting for a daemon that is on its way in or out.
func claim(ctx context.Context, home layout.Home) (*os.File, error) {
	ctx, cancel := patience.Within(ctx, drainLimit+40*time.Second)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		held, err := lock.Try(home.DaemonLock())
		if !errors.Is(err, lock.ErrHeld) {
			return held, err
		}
		if conn, err := unixsock.Dial(ctx, home.DaemonSocket()); err == nil {
			conn.Close()
			return nil, problem.New(problem.Conflict, "%w in %s", ErrRunning, home).Next("`sbx daemon stop` ends it")
		}
	}
	return nil, problem.New(problem.Timeout, "a process holds %s and does not serve", home.DaemonLock()).Next("end that `sbx daemon run` process")
}

func (d *daemon) serve(listener net.Listener) error {
	operations, cancelOperations := context.WithCancelCause(context.Background())
	defer cancelOperations(nil)
	server := &http.Server{
		Handler:           caller.Handler(d.routes()),
		BaseContext:       func(net.Listener) context.Context { return operations },
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelError),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-d.quitting.Done():
	}
	d.log.Info("stopping")
	impatience := time.AfterFunc(drainLimit, func() {
		cancelOperations(problem.New(problem.Canceled, "the daemon was stopped").Next("try again"))
	})
	defer impatience.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), drainLimit+15*time.Second)
	defer cancel()
	return server.Shutdown(ctx)
}

// quitWhenDeleted keeps a deleted state directory from leaving a process behind.
func (d *daemon) quitWhenDeleted(held *os.File) {
	defer d.quit()
	for lock.Linked(held) {
		select {
		case <-d.quitting.Done():
			return
		case <-time.After(5 * time.Second):
		}
	}
}

// ownerOnly drops connections from other users, in case the state directory's mode was loosened.
type ownerOnly struct{ *net.UnixListener }

func (l ownerOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if peer, err := unixsock.Peer(conn); err == nil && (int(peer.Uid) == os.Geteuid() || peer.Uid == 0) {
			return conn, nil
		}
		conn.Close()
	}
}
