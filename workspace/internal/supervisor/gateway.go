package supervisor

import (
	"cmp"
	"context"
	"net"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/link"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
	"sbx/sshgw"
	"sbx/workspace/internal/supervisorapi"
)

func (s *supervisor) serveAccess(c *supervisorapi.Channel, req supervisorapi.Request) {
	switch req.Op {
	case supervisorapi.OpSSH:
		s.session(c, func(client *net.UnixConn) { s.serveSSH(client, req.Access.Remote) })
	case supervisorapi.OpDial:
		s.session(c, func(client *net.UnixConn) { s.dial(client, req.Access.Port) })
	case supervisorapi.OpForward:
		s.serveForward(c, req.Access.Port)
	case supervisorapi.OpPorts:
		s.sendPorts(c)
	}
}

func (s *supervisor) serveSSH(client net.Conn, remote sshgw.Remote) {
	identity, err := sshgw.LoadIdentity(s.Home)
	if err != nil {
		s.log.Error("could not serve ssh", "error", err)
		return
	}
	// Only the owner can have reached this socket, so the two handshakes may run side by side.
	var upstream sshgw.Upstream
	ready, taken := make(chan struct{}), false
	ctx, cancel := s.whileStarting(startLimit)
	defer cancel()
	go func() {
		defer close(ready)
		if upstream, err = s.agent.another(ctx); err != nil && ctx.Err() != nil {
			err = s.explainSilence(context.Cause(ctx))
		}
	}()
	who := api.AuditEvent{Kind: api.AuditLogin, Key: cmp.Or(remote.Fingerprint, ssh.FingerprintSHA256(identity.Owner.PublicKey())), Address: remote.Address, Detail: remote.KeyName}
	sshgw.Server{
		HostKey: identity.Host,
		Knows:   identity.Owns,
		Open: func(_ context.Context, login sshgw.Login) (sshgw.Upstream, error) {
			if <-ready; err != nil {
				return upstream, err
			}
			taken = true
			if login.User != agentproto.DefaultLogin {
				// Refused, it leaves the default user: a name may come from a `Host *` that is meant for other machines.
				defer context.AfterFunc(ctx, func() { upstream.Conn.Close() })()
				if ok, _, _ := upstream.Conn.SendRequest(agentproto.RequestUser, true, []byte(login.User)); ok {
					who.User = login.User
				}
			}
			s.Audit.Record(who)
			return upstream, nil
		},
		Record: func(e api.AuditEvent) {
			e.User, e.Key = who.User, who.Key
			s.Audit.Record(e)
		},
	}.Serve(s.ending, client)
	cancel()
	if <-ready; err == nil && !taken {
		ssh.NewClient(upstream.Conn, upstream.Channels, upstream.Requests).Close()
	}
}

// another makes a connection for one client, whose remote forwards and ssh-agent then end with it.
func (a *agent) another(ctx context.Context) (upstream sshgw.Upstream, err error) {
	if _, err := a.connect(ctx, answerLimit); err != nil {
		return upstream, err
	}
	conn, err := a.network.DialGuest(ctx, link.AgentPort)
	if err == nil {
		upstream.Conn, upstream.Channels, upstream.Requests, err = agentclient.Handshake(ctx, conn, a.key)
	}
	return upstream, err
}
