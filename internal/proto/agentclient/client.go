// Package agentclient is the supervisor's side of the guest agent. Root in the
// guest can replace the agent, so every call is bounded by its context and
// every answer in size, and text from the guest is made printable.
package agentclient

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
)

const maxWarnings = 32

// A Client is one connection to an agent. It is safe for concurrent use.
type Client struct {
	ssh    *ssh.Client
	done   chan struct{}
	lastID atomic.Uint32
}

// Handshake authenticates to the agent on conn, which it closes on failure.
// The caller must serve both returned channels.
func Handshake(ctx context.Context, conn net.Conn, key ed25519.PrivateKey) (ssh.Conn, <-chan ssh.NewChannel, <-chan *ssh.Request, error) {
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		conn.Close()
		return nil, nil, nil, fmt.Errorf("use the agent key: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	sshConn, channels, requests, err := ssh.NewClientConn(streams.Conn(conn), "agent", &ssh.ClientConfig{
		Config: ssh.Config{
			KeyExchanges: []string{agentproto.KeyExchange},
			Ciphers:      []string{agentproto.CipherAES, agentproto.CipherChaCha},
		},
		User: "sbx",
		Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		// The link has one guest on it, and nothing that it says is trusted.
		HostKeyCallback:   ssh.InsecureIgnoreHostKey(),
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	})
	if !stop() {
		if err == nil {
			go ssh.NewClient(sshConn, channels, requests).Close()
		}
		return nil, nil, nil, fmt.Errorf("greet the guest agent: %w", ctx.Err())
	}
	if err != nil {
		conn.Close()
		return nil, nil, nil, unreachable(err)
	}
	return sshConn, channels, requests, nil
}

// Connect is [Handshake] for callers that want the agent's own calls.
func Connect(ctx context.Context, conn net.Conn, key ed25519.PrivateKey) (*Client, error) {
	sshConn, channels, requests, err := Handshake(ctx, conn, key)
	if err != nil {
		return nil, err
	}
	c := &Client{ssh: ssh.NewClient(sshConn, channels, requests), done: make(chan struct{})}
	go func() {
		_ = c.ssh.Wait()
		close(c.done)
	}()
	return c, nil
}

// Close drops the connection. Processes started through it live on.
func (c *Client) Close() error { return c.ssh.Close() }

// Done is closed once the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Hello brings the guest up to date, and makes the agent drop all connections
// older than this one.
func (c *Client) Hello(ctx context.Context, hello agentproto.Hello) (agentproto.Welcome, error) {
	greeting := agentproto.Greeting{
		Hello:       hello,
		Version:     agentproto.Version,
		Entropy:     make([]byte, 64),
		RawEnv:      agentproto.Raw(hello.Env),
		CertsDigest: agentproto.CertsDigest(hello.CACerts),
	}
	rand.Read(greeting.Entropy)
	greeting.Time = time.Now().UnixNano()
	var ack agentproto.Acknowledgement
	if err := c.call(ctx, agentproto.CallHello, greeting, &ack); err != nil {
		return agentproto.Welcome{}, err
	}
	if ack.WantCerts {
		var warnings []string
		if err := c.call(ctx, agentproto.CallCerts, hello.CACerts, &warnings); err != nil {
			return agentproto.Welcome{}, err
		}
		ack.Warnings = append(ack.Warnings, warnings...)
	}
	ack.Warnings = ack.Warnings[:min(len(ack.Warnings), maxWarnings)]
	for i, warning := range ack.Warnings {
		ack.Warnings[i] = printable(warning, maxMessage)
	}
	return ack.Welcome, nil
}

// SetClock sets the guest's clock to the host's.
func (c *Client) SetClock(ctx context.Context) error {
	return c.call(ctx, agentproto.CallClock, time.Now().UnixNano(), nil)
}

// Sync returns once all that the guest has written is on its disk.
func (c *Client) Sync(ctx context.Context) error {
	return c.call(ctx, agentproto.CallSync, nil, nil)
}

// Shutdown ends the guest's processes and leaves its disk clean. The caller
// then ends the runtime.
func (c *Client) Shutdown(ctx context.Context) error {
	return c.call(ctx, agentproto.CallShutdown, nil, nil)
}

// Stats asks what the guest is doing.
func (c *Client) Stats(ctx context.Context) (agentproto.Stats, error) {
	var stats agentproto.Stats
	if err := c.call(ctx, agentproto.CallStats, nil, &stats); err != nil {
		return agentproto.Stats{}, err
	}
	for i := range stats.Ports {
		port := &stats.Ports[i]
		port.Address = port.Address.WithZone("") // a zone is free text
		port.Process = printable(port.Process, 64)
	}
	return stats, nil
}

// Processes lists the guest's jobs and named sessions. Their text is as the guest gave it.
func (c *Client) Processes(ctx context.Context) (list []api.Process, err error) {
	err = c.call(ctx, agentproto.ChannelExec, agentproto.Command{Argv: agentproto.ProcessCall{Op: agentproto.ProcessList}.Argv()}, &list)
	return list, err
}

// Services is Processes for its Compose services.
func (c *Client) Services(ctx context.Context) (list []api.Service, err error) {
	err = c.call(ctx, agentproto.ChannelExec, agentproto.Command{Argv: agentproto.ServiceCall{Op: agentproto.ServicesList}.Argv()}, &list)
	return list, err
}

// Dial connects to a "tcp" or "unix" address from inside the guest. The
// connection has CloseWrite, and no deadlines.
func (c *Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := c.ssh.DialContext(ctx, network, address)
	var refusal *ssh.OpenChannelError
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("connect to %s in the workspace: %w", address, ctx.Err())
	case errors.As(err, &refusal):
		err = errors.New(refusal.Message)
	}
	return nil, problem.New(problem.Unavailable, "connect to %s in the workspace: %s", address, printable(err.Error(), maxMessage)).
		Next("check that a server in the workspace listens there")
}
