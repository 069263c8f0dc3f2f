package daemon

import (
	"context"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/principal"
	"sbx/cmd/sbx/internal/tenant"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/caller"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
	"sbx/sshgw"
)

// gateway is the ways into workspaces that the daemon listens for itself.
type gateway struct {
	home      layout.Home
	grants    *sshgw.Grants
	previews  *preview.Proxy
	public    *preview.Public
	status    api.Gateway
	badDomain error

	mu sync.Mutex
	// recorded has the forwards that were put in an audit log since recordedSince.
	recorded      map[forwardUse]bool
	recordedSince time.Time
}

// openGateway cannot fail: a port that is taken must not keep the workspaces from being managed.
func (d *daemon) openGateway(settings config.Config, unread error) (shut func()) {
	home := d.home
	ctx, cancel := context.WithCancelCause(context.Background())
	stop := func() { cancel(problem.New(problem.Unavailable, "the daemon was stopped").Next("connect again")) }
	context.AfterFunc(d.quitting, stop)
	g := &gateway{home: home, grants: d.workspaces.Grants()}
	d.gateway = g
	g.previews = preview.Open(ctx, home, preview.Workspaces{Identify: d.identify, RenamedFrom: d.workspaces.RenamedFrom, Dial: d.dialPreview}, slog.NewLogLogger(d.log.Handler(), slog.LevelWarn))
	g.public = &preview.Public{Maker: d.previewMaker, Client: d.tenants.Client, Log: slog.NewLogLogger(d.log.Handler(), slog.LevelWarn)}
	g.public.Domain, g.badDomain = preview.ParseDomain(settings.Lookup(config.PreviewDomain))
	var serving sync.WaitGroup
	err := unread
	if err == nil {
		err = d.listenSSH(ctx, settings, &serving)
	}
	if err != nil {
		g.status.Problem = err.Error()
		d.log.Error("not listening for ssh", "error", err)
	}
	return func() {
		stop()
		g.previews.Close()
		serving.Wait()
	}
}

func (d *daemon) previewMaker(token, tenant string) (principal.Principal, []byte, bool) {
	who, digest, valid := d.tokens.Digest(token)
	return who, digest, valid && who.Tenant == tenant
}

func (d *daemon) listenSSH(ctx context.Context, settings config.Config, running *sync.WaitGroup) error {
	address, source := listenAddress(settings, config.SSHListen)
	if address == "" {
		return nil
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
	server := &sshgw.Listener{Identity: identity, Grants: d.gateway.grants, Log: d.log, Connect: d.connectRemote, Tenants: sshTenants{d.tenants, d}}
	running.Go(func() { server.Serve(ctx, listener.(*net.TCPListener)) })
	return nil
}

// connectRemote holds an upgrade back while the client stays, since its connection would not outlive this daemon.
func (d *daemon) connectRemote(ctx context.Context, name string, remote sshgw.Remote) (net.Conn, error) {
	context.AfterFunc(ctx, d.holdUpgrade())
	conn, err := takeSession(d.workspaces.SSH(ctx, name, remote))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

type sshTenants struct {
	*tenant.Store
	d *daemon
}

func (t sshTenants) Connect(ctx context.Context, tenant, name string, remote sshgw.Remote) (net.Conn, api.SSHIdentity, error) {
	context.AfterFunc(ctx, t.d.holdUpgrade())
	c, err := t.Client(tenant)
	if err != nil {
		return nil, api.SSHIdentity{}, err
	}
	return RelaySSH(ctx, c, name, remote)
}

// RelaySSH opens a workspace's gateway for a client that has been let in elsewhere, and gives the keys that it takes.
func RelaySSH(ctx context.Context, owner *client.Client, name string, remote sshgw.Remote) (net.Conn, api.SSHIdentity, error) {
	identity, err := owner.SSHIdentity(ctx)
	if err != nil {
		return nil, identity, err
	}
	conn, err := owner.DialSSH(caller.Relaying(ctx, remote), name)
	return conn, identity, err
}

// describeGateway tells a tenant where the operator listens, and not why it does not.
func (d *daemon) describeGateway(ctx context.Context, _ string) (api.Gateway, error) {
	status := d.gateway.status
	if who := principal.Of(ctx); who.Token != "" && who.Tenant != "" {
		status.Problem = ""
	}
	return status, nil
}

func (d *daemon) gatewayRoutes() []handler {
	return []handler{
		upgrading(d, d.openSSH).as("POST"+workspacePath+"/ssh", "openSSH", "Speak SSH to a workspace in a session, with the owner's key", passedOn, onWorkspace),
		upgrading(d, d.openDial).as("POST"+workspacePath+"/dial", "openPort", "Connect to a port of a workspace in a session", onWorkspace),
		exchange(d, d.preview).as("POST"+workspacePath+"/previews", "createPreview", "Give a private address of a workspace's web server", filters, whereChecked),
		named(d, d.workspaces.Ports).as("GET"+workspacePath+"/ports", "listPorts", "List the TCP ports that listen in a workspace", onWorkspace, reads),
		listingCovered(d, d.workspaces.Forwards, d.coversForward).as("GET /v1/forwards", "listForwards", "List the host's ports that the daemon forwards to workspaces", watches, filters, reads),
		operation(d, d.workspaces.AddForwards).as("POST"+workspacePath+"/forwards", "addForwards", "Forward ports of the host to a workspace, for as long as it exists", ownerOnly),
		operation(d, d.workspaces.EndForwards).as("POST"+workspacePath+"/forwards/end", "endForwards", "End some or all of the forwards to a workspace", ownerOnly),

		named(d, d.describeGateway).as("GET /v1/gateway", "getGateway", "Say where the daemon listens for SSH", filters, reads, operators, anyDaemon),
		get(d, d.sshIdentity).as("GET /v1/gateway/identity", "getSSHIdentity", "Give the gateway's host key and the owner's private key", passedOn, filters),
		listing(d, func() ([]api.Key, error) { return d.gateway.grants.List() }).as("GET /v1/keys", "listKeys", "List the keys that may log in over TCP", ownerOnly),
		operation(d, d.addKeys).as("POST /v1/keys", "addKeys", "Let keys log in", ownerOnly),
		named(d, func(_ context.Context, key string) ([]api.Key, error) { return d.gateway.grants.Remove(key) }).
			as("DELETE /v1/keys/{name}", "removeKeys", "Revoke the keys with a name or a fingerprint", ownerOnly),
	}
}

// sshIdentity gives a key that opens only what openSSH leads to, so that it is of no use once a token has gone.
func (d *daemon) sshIdentity() (api.SSHIdentity, error) {
	identity, err := sshgw.LoadIdentity(d.home)
	if err != nil {
		return api.SSHIdentity{}, err
	}
	private, err := os.ReadFile(d.home.SSHClientKey())
	return api.SSHIdentity{HostKey: string(ssh.MarshalAuthorizedKey(identity.Host.PublicKey())), PrivateKey: string(private)}, err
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
