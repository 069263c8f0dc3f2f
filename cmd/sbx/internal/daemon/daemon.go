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

	"github.com/VictoriaMetrics/metrics"
	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/cmd/sbx/internal/daemon/idempotency"
	"sbx/cmd/sbx/internal/tenant"
	"sbx/internal/base/problem"
	"sbx/internal/base/tenancy"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/version"
	"sbx/internal/state/layout"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/logfile"
	"sbx/internal/sys/unixsock"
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
	home       layout.Home
	log        *slog.Logger
	tokens     *auth.Store
	replies    idempotency.Store
	metrics    *metrics.Set
	workspaces *workspace.Manager
	program    program
	gateway    *gateway
	e2b        *e2bHost
	uploads    uploads

	// tenant is whose daemon this is, or "" for the operator's.
	tenant  string
	tenants *tenant.Store
	// managing keeps a tenant from going while it is changed or given a token.
	managing sync.Mutex

	// quitting is canceled by quit, or with the context of Run.
	quitting context.Context
	quit     func()

	mu     sync.Mutex
	active int // requests that are not mere watchers
	// called, unless it is nil, is closed by the next such request from another process.
	called chan struct{}
}

// Run serves until ctx ends or a client stops it. Workspaces go on without it.
func Run(ctx context.Context, home layout.Home, cache layout.Cache) error {
	if err := tenant.CheckOwn(home); err != nil {
		return err
	}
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
		program: findProgram(), tenant: tenancy.Name(), tenants: tenant.Open(home, cache),
		home: home, tokens: auth.NewStore(home), replies: idempotency.Store(home.Replies()), metrics: metrics.NewSet(),
	}
	if err := errors.Join(os.RemoveAll(home.Uploads()), os.MkdirAll(home.Uploads(), 0o700), os.MkdirAll(home.Replies(), 0o700)); err != nil {
		d.log.Error("could not prepare for uploads and idempotency keys", "error", err)
	}
	d.quitting, d.quit = context.WithCancel(ctx)
	defer d.quit()
	if d.workspaces, err = workspace.Open(home, cache, d.log); err != nil {
		return err
	}
	defer d.workspaces.KeepForwards()()
	listener, err := unixsock.Listen(home.DaemonSocket())
	if err != nil {
		return fmt.Errorf("listen on %s: %w", home.DaemonSocket(), err)
	}
	// A mistake in the settings must not keep the workspaces from being managed.
	settings, unread := config.Load()
	badStore := d.useStore(settings)
	defer d.openGateway(settings, unread)()
	listeners := map[net.Listener]http.Handler{ownersListener{listener}: d.handler(false)}
	tcp, deaf := d.listenTCP(settings)
	if tcp != nil {
		listeners[tcp] = d.gateway.public.Wrap(d.handler(true))
	}
	poolSize, badSize := settings.PoolSize()
	d.e2b = &e2bHost{daemon: d, settings: settings, unread: unread}
	defer d.e2b.close()
	if err := errors.Join(unread, deaf, d.gateway.badDomain, badSize, badStore, d.e2b.resume()); err != nil {
		d.info.Problem = err.Error()
		d.log.Error("not following all the settings", "error", err)
	}
	var background sync.WaitGroup
	defer background.Wait()
	defer d.quit()
	background.Go(func() { d.workspaces.KeepPool(d.quitting, poolSize) })
	background.Go(d.keepTenants)
	background.Go(func() { d.workspaces.KeepMeter(d.quitting) })
	background.Go(func() { d.workspaces.ExpireRemoved(d.quitting) })
	background.Go(func() { d.workspaces.KeepStores(d.quitting) })
	d.log.Info("serving", "version", d.info.Version, "pid", d.info.PID)
	defer d.workspaces.KeepTimers(d.quitting)()
	background.Go(func() { d.quitWhenDeleted(held) })
	go d.workspaces.SettleLeases(d.quitting)
	go d.workspaces.ExpireAudits(d.quitting)
	go d.replies.Expire(d.quitting)
	return d.serve(listeners)
}

// claim takes the daemon's lock, waiting for a daemon that is on its way in or out.
func claim(ctx context.Context, home layout.Home) (*os.File, error) {
	ctx, cancel := timeouts.Within(ctx, drainLimit+40*time.Second)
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

func (d *daemon) serve(listeners map[net.Listener]http.Handler) error {
	operations, cancelOperations := context.WithCancelCause(context.Background())
	defer cancelOperations(nil)
	var servers []*http.Server
	failed := make(chan error, len(listeners))
	for listener, handler := range listeners {
		server := &http.Server{
			Handler:     handler,
			BaseContext: func(net.Listener) context.Context { return operations },
			ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
				return context.WithValue(ctx, connKey{}, conn)
			},
			ReadHeaderTimeout: timeouts.Scale(30 * time.Second),
			IdleTimeout:       time.Minute,
			ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelError),
		}
		servers = append(servers, server)
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case err := <-failed:
		return err
	case <-d.quitting.Done():
	}
	d.log.Info("stopping")
	drainTimer := time.AfterFunc(drainLimit, func() {
		cancelOperations(problem.New(problem.Canceled, "the daemon was stopped").Next("try again"))
	})
	defer drainTimer.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), drainLimit+15*time.Second)
	defer cancel()
	var stopping errgroup.Group
	for _, server := range servers {
		stopping.Go(func() error { return server.Shutdown(ctx) })
	}
	return stopping.Wait()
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

// ownersListener drops connections from other users, in case the state directory's mode was loosened.
type ownersListener struct{ *net.UnixListener }

func (l ownersListener) Accept() (net.Conn, error) {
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
