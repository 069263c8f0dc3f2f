// Package sshgw is the SSH gateway. It authenticates a client, and then relays
// its channels and requests, one to one, to an SSH server behind it.
//
// A supervisor runs it in front of the guest's agent. The daemon runs it on
// TCP, in front of the supervisors. It never dials or listens for a client
// itself, so no forward can reach the host.
package sshgw

import (
	"context"
	"errors"
	"net"
	"time"

	glider "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
)

const (
	loginLimit = 30 * time.Second
	// maxAttempts counts each key that is offered, and an ssh-agent may hold many.
	maxAttempts = 12

	// OpenSSH's client says that its output was closed, as by `ssh HOST yes | head`,
	// only to a server whose name starts like this. With any other it runs for ever.
	serverVersion = "OpenSSH_compatible sbx"
)

// ErrDenied refuses a login without saying why.
var ErrDenied = errors.New("permission denied")

// A Login is a client that has proved that it holds a key.
type Login struct {
	User string
	Key  ssh.PublicKey
}

// An Upstream is the connection that a client is relayed to. Nothing that comes from it is trusted.
type Upstream struct {
	Conn     ssh.Conn
	Channels <-chan ssh.NewChannel
	Requests <-chan *ssh.Request
}

// A Server serves clients' connections.
type Server struct {
	HostKey ssh.Signer
	// Knows is asked about each key that is offered, by anyone. It must have no effects.
	Knows func(ssh.PublicKey) bool
	// Open admits a login. The client is shown any error but [ErrDenied].
	Open func(context.Context, Login) (Upstream, error)
	// Record, if set, is told of commands, file transfers and forwards.
	Record func(api.AuditEvent)
}

// Serve returns when the client or its upstream has gone. If ctx ends first,
// open sessions are told the cause. It closes conn.
func (s Server) Serve(ctx context.Context, conn net.Conn) {
	conn = streams.Conn(conn)
	deadline := time.Now().Add(timeouts.Scale(loginLimit))
	unhurried := time.AfterFunc(time.Until(deadline), func() { conn.Close() })
	defer unhurried.Stop()
	// The pause is for the sessions' last words.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(500*time.Millisecond, func() { conn.Close() }) })()

	if s.Record == nil {
		s.Record = func(api.AuditEvent) {}
	}
	var r *relay
	supported := ssh.SupportedAlgorithms()
	server := &glider.Server{
		Version:          serverVersion,
		HostSigners:      []glider.Signer{s.HostKey},
		PublicKeyHandler: func(_ glider.Context, key glider.PublicKey) bool { return s.Knows(key) },
		ServerConfigCallback: func(client glider.Context) *ssh.ServerConfig {
			return &ssh.ServerConfig{
				Config:                  ssh.Config{KeyExchanges: supported.KeyExchanges, Ciphers: supported.Ciphers, MACs: supported.MACs},
				PublicKeyAuthAlgorithms: supported.PublicKeyAuths,
				MaxAuthTries:            maxAttempts,
				// The user's name may change between attempts, so it counts only here.
				VerifiedPublicKeyCallback: func(meta ssh.ConnMetadata, key ssh.PublicKey, granted *ssh.Permissions, _ string) (*ssh.Permissions, error) {
					if r != nil || !unhurried.Stop() {
						return nil, ErrDenied
					}
					// A wake may take longer than a stranger is given.
					upstream, err := s.Open(ctx, Login{meta.User(), key})
					if err != nil {
						unhurried.Reset(max(time.Until(deadline), time.Second))
						return nil, explained(err)
					}
					r = newRelay(ctx, client, conn, upstream, s.Record)
					return granted, nil
				},
			}
		},
		// The library's own handlers rewrite a terminal's output, and forward to and from the host.
		ChannelHandlers: map[string]glider.ChannelHandler{
			"default": func(_ *glider.Server, _ *ssh.ServerConn, request ssh.NewChannel, _ glider.Context) {
				r.openInward(request)
			},
		},
		RequestHandlers: map[string]glider.RequestHandler{
			"default": func(_ glider.Context, _ *glider.Server, request *ssh.Request) (bool, []byte) {
				r.forward(request)
				request.WantReply = false // it has had its reply
				return false, nil
			},
		},
	}
	server.HandleConn(conn)
	if r != nil {
		r.close()
	}
}

func explained(err error) error {
	if _, worded := errors.AsType[*ssh.BannerError](err); worded || errors.Is(err, ErrDenied) {
		return err
	}
	return &ssh.BannerError{Err: err, Message: describe(err)}
}

// describe words an error as the command line does, for a terminal that may be raw.
func describe(err error) string {
	p := sessionproto.Problem(err)
	text := "sbx: " + termtext.Line(p.Message) + "\r\n"
	if p.Hint != "" {
		text += "  next: " + termtext.Line(p.Hint) + "\r\n"
	}
	return text
}
