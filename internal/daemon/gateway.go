package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/config"
	"sbx/internal/layout"
	"sbx/internal/preview"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/internal/unixsock"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// gateway is the ways into workspaces that the daemon listens for itself.
type gateway struct {
	home     layout.Home
	grants   *sshgw.Grants
	previews *preview.Proxy
	status   api.Gateway

	mu sync.Mutex
	// recorded has the forwards that were put in an audit log since recordedSince.
	recorded      map[forwardUse]bool
	recordedSince time.Time
}

// openGateway cannot fail: a port that is taken must not keep the workspaces from being managed.
func (d *daemon) openGateway(home layout.Home) (shut func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := func() { cancel(problem.New(problem.Unavailable, "the daemon was stopped").Next("connect again")) }
	context.AfterFunc(d.quitting, stop)
	g := &gateway{home: home, grants: sshgw.NewGrants(home)}
	d.gateway = g
	g.previews = preview.Open(ctx, home, preview.Workspaces{Identify: d.identify, Dial: d.dialPreview}, slog.NewLogLogger(d.log.Handler(), slog.LevelWarn))
	var door sync.WaitGroup
	if err := d.openDoor(ctx, &door); err != nil {
		g.status.Problem = err.Error()
		d.log.Error("not listening for ssh", "error", err)
	}
	return func() {
		stop()
		g.previews.Close()
		door.Wait()
	}
}

func (d *daemon) openDoor(ctx context.Context, running *sync.WaitGroup) error {
	settings, err := config.Load()
	if err != nil {
		return err
	}
	address, source := settings.Lookup(config.SSHListen)
	if address == "" || address == "off" || address == "false" {
		return nil
	}
	// Other machines are let in only by naming an address for them.
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	identity, err := sshgw.LoadIdentity(d.gateway.home)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return problem.New(problem.Unavailable, "%s, which takes an address like 0.0.0.0:2222: %w", source, err)
	}
	d.gateway.status = api.Gateway{Address: listener.Addr().String(), HostKey: ssh.FingerprintSHA256(identity.Host.PublicKey())}
	d.log.Info("listening for ssh", "address", listener.Addr())
	door := &sshgw.Door{Identity: identity, Grants: d.gateway.grants, Log: d.log, Connect: d.connectRemote}
	running.Go(func() { door.Serve(ctx, listener.(*net.TCPListener)) })
	return nil
}

// connectRemote holds an upgrade back while the client stays, since its connection would not outlive this daemon.
func (d *daemon) connectRemote(ctx context.Context, name string, remote sshgw.Remote) (net.Conn, error) {
	count := func(change int) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.active += change
	}
	count(1)
	context.AfterFunc(ctx, func() { count(-1) })
	return takeSession(d.workspaces.SSH(ctx, name, remote))
}

// takeSession makes the daemon itself the client of a session.
func takeSession(session *supervisor.Session, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	defer session.Close()
	ours, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := session.Hand(theirs); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return ours, nil
}

func (d *daemon) gatewayRoutes(mux *http.ServeMux) {
	g := d.gateway
	for pattern, handle := range map[string]http.HandlerFunc{
		"POST /v1/workspaces/{name}/ssh":      upgrading(d, d.openSSH),
		"POST /v1/workspaces/{name}/dial":     upgrading(d, d.openDial),
		"POST /v1/workspaces/{name}/copy":     upgrading(d, d.openCopy),
		"POST /v1/workspaces/{name}/previews": operation(d, d.preview),
		"GET /v1/workspaces/{name}/ports":     named(d, d.workspaces.Ports),

		"GET /v1/gateway": get(d, func() (api.Gateway, error) { return g.status, nil }),
		"GET /v1/keys":    get(d, g.grants.List),
		"POST /v1/keys":   operation(d, d.addKeys),
		"DELETE /v1/keys": operation(d, func(_ context.Context, _ string, req api.KeyRemoval) ([]api.Key, error) {
			return g.grants.Remove(req.Key)
		}),
	} {
		mux.Handle(pattern, d.counted(handle))
	}
}

func (d *daemon) addKeys(ctx context.Context, _ string, req api.KeyRequest) ([]api.Key, error) {
	keys, err := d.gateway.grants.Add(req)
	for _, name := range req.Workspaces {
		if _, missing := d.workspaces.Get(name); err == nil && missing != nil {
			progress.Notice(ctx, "there is no workspace named %s yet", name)
		}
	}
	return keys, err
}
