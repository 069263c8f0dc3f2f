package router

import (
	"context"
	"errors"
	"net"
	"os"

	"golang.org/x/crypto/ssh"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// mirrors gives the tenants' shared files to the listeners that serve a host's tenants too.
type mirrors struct{ r *Router }

func (m mirrors) Names() ([]string, error)       { return m.r.Tenants()[1:], nil }
func (m mirrors) Home(tenant string) layout.Home { return m.r.Shared(tenant) }

func (m mirrors) Connect(ctx context.Context, tenant, name string, remote sshgw.Remote) (net.Conn, api.SSHIdentity, error) {
	c, err := m.r.Client(tenant)
	if err != nil {
		return nil, api.SSHIdentity{}, err
	}
	return daemon.RelaySSH(ctx, c, name, remote)
}

// listenSSH takes logins until the router drains. Sessions go on until shut.
func (r *Router) listenSSH(ctx context.Context, address string) (shut func(), _ error) {
	if address == "" {
		r.gateway.Problem = "the routers run without --ssh-listen, which the chart's router.ssh sets"
		return func() {}, nil
	}
	identity, err := r.sshIdentity(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := listen("--ssh-listen", address)
	if err != nil {
		return nil, err
	}
	r.gateway = api.Gateway{Address: listener.Addr().String(), HostKey: ssh.FingerprintSHA256(identity.Host.PublicKey())}
	server := &sshgw.Listener{
		Identity: identity, Grants: sshgw.NewGrants(r.Shared("")), Tenants: mirrors{r}, Log: r.log,
		Connect: func(ctx context.Context, name string, remote sshgw.Remote) (net.Conn, error) {
			conn, _, err := mirrors{r}.Connect(ctx, "", name, remote)
			return conn, err
		},
	}
	context.AfterFunc(r.draining, func() { listener.Close() })
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		server.Serve(ctx, listener.(*net.TCPListener))
	}()
	return func() {
		cancel(problem.New(problem.Unavailable, "the router was stopped").Next("connect again"))
		<-done
	}, nil
}

// sshIdentity is the operator's, which whoever is first makes, so all routers show one host key.
func (r *Router) sshIdentity(ctx context.Context) (sshgw.Identity, error) {
	home := r.Shared("")
	_, noHost := os.Stat(home.SSHHostKey())
	_, noOwner := os.Stat(home.SSHClientKey())
	if errors.Join(noHost, noOwner) != nil {
		if err := r.shared.edit(ctx, "", func(home layout.Home) error {
			_, err := sshgw.LoadIdentity(home)
			return err
		}); err != nil {
			return sshgw.Identity{}, err
		}
	}
	return sshgw.LoadIdentity(home)
}

func (r *Router) describeGateway(context.Context, *call) (api.Gateway, error) { return r.gateway, nil }
