package sshgw

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/streams"
)

// A Remote is a client that has been let in over TCP.
type Remote struct {
	Address     string `json:"address"`
	Fingerprint string `json:"fingerprint"`
	KeyName     string `json:"key_name"`
}

// A Listener serves SSH on TCP, where the login name picks the workspace.
type Listener struct {
	Identity Identity
	Grants   *Grants
	Log      *slog.Logger
	// Connect wakes a workspace and leads to its own gateway. It is called only
	// for a client that has proved its right to that name, and ctx ends when the client has gone.
	Connect func(ctx context.Context, workspace string, remote Remote) (net.Conn, error)
	// Tenants, if set, have their keys let in too.
	Tenants Tenants

	lobby  lobby
	grants tenantsGrants
}

// Door is the former name of [Listener].
//
// Deprecated: Use [Listener].
type Door = Listener

// Serve returns when ctx has ended and the clients have been told its cause. It closes tcp.
func (l *Listener) Serve(ctx context.Context, tcp *net.TCPListener) {
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := tcp.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
		default:
			delay := l.lobby.enter(conn, time.Now())
			clients.Go(func() { l.serve(ctx, conn, delay) })
		}
	}
}

func (l *Listener) serve(ctx context.Context, conn net.Conn, delay time.Duration) {
	defer l.lobby.leave(conn)
	defer conn.Close()
	if delay > loginLimit {
		return
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return
	}
	var offered, admitted bool
	sources := sync.OnceValue(l.sources)
	Server{
		HostKey: l.Identity.Host,
		// The workspace plays no part yet, or a public key alone would tell which ones it opens.
		Knows: func(key ssh.PublicKey) bool {
			offered = true
			return slices.ContainsFunc(sources(), func(s source) bool {
				_, found, _ := s.grants.find(ssh.FingerprintSHA256(key))
				return found
			})
		},
		Open: func(ctx context.Context, login Login) (Upstream, error) {
			to, err := choose(sources(), login)
			if err != nil {
				return Upstream{}, err
			}
			admitted = true
			l.lobby.leave(conn)
			go to.grants.enforce(ctx, to.key.Fingerprint, to.workspace, end)
			return l.open(ctx, to, Remote{conn.RemoteAddr().String(), to.key.Fingerprint, to.key.Name})
		},
	}.Serve(ctx, conn)
	if offered && !admitted {
		l.lobby.fail(conn, time.Now())
		l.Log.Warn("refused an ssh login", "from", conn.RemoteAddr())
	}
}

func (l *Listener) open(ctx context.Context, to destination, remote Remote) (upstream Upstream, err error) {
	conn, host, owner, err := l.connect(ctx, to, remote)
	if err != nil {
		return upstream, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var refusal string
	upstream.Conn, upstream.Channels, upstream.Requests, err = ssh.NewClientConn(streams.Conn(conn), to.workspace, &ssh.ClientConfig{
		Config:          ssh.Config{KeyExchanges: []string{agentproto.KeyExchange}},
		User:            agentproto.DefaultLogin,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(owner)},
		HostKeyCallback: ssh.FixedHostKey(host),
		BannerCallback:  func(text string) error { refusal = text; return nil },
	})
	if err != nil && refusal != "" {
		err = &ssh.BannerError{Err: err, Message: refusal}
	}
	return upstream, err
}
