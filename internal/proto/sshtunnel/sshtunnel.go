// Package sshtunnel carries a client's connections to another machine's daemon
// through one run of the user's ssh, with all that their ssh config sets up.
//
// The connections are the channels of a second SSH conversation on that run's
// input and output. It authenticates nobody: ssh has.
package sshtunnel

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
)

const (
	// A channel's type says whether a daemon is to be started for it.
	starting = "daemon"
	passive  = "running-daemon"

	// askEnvironment is answered with the relay's environment, which has the ssh agent of this login.
	askEnvironment = "environment@sbx"
)

// Serve is the server's end. It returns when the client has gone.
func Serve(ctx context.Context, in, out *os.File, dial func(ctx context.Context, start bool) (*net.UnixConn, error)) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	conn, channels, requests, err := ssh.NewServerConn(pipes{in: in, out: out}, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		for request := range requests {
			_ = request.Reply(request.Type == askEnvironment, []byte(strings.Join(os.Environ(), "\x00")))
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case asked, open := <-channels:
			if !open {
				return nil
			}
			go serveChannel(ctx, asked, dial)
		}
	}
}

func serveChannel(ctx context.Context, asked ssh.NewChannel, dial func(context.Context, bool) (*net.UnixConn, error)) {
	daemon, err := dial(ctx, asked.ChannelType() == starting)
	if err != nil {
		refusal, _ := json.Marshal(sessionproto.Error(err))
		_ = asked.Reject(ssh.ConnectionFailed, string(refusal))
		return
	}
	channel, requests, err := asked.Accept()
	if err != nil {
		daemon.Close()
		return
	}
	join(daemon, channel, requests)
}

// join also passes on the full close of a channel, which a reader cannot tell from a half-close.
func join(socket *net.UnixConn, channel ssh.Channel, requests <-chan *ssh.Request) {
	drained := make(chan struct{})
	go func() {
		ssh.DiscardRequests(requests)
		<-drained
		socket.Close()
	}()
	streams.Join(socket, &draining{channel, sync.OnceFunc(func() { close(drained) })})
}

// draining says when all that a channel had has been read, and so written on.
type draining struct {
	ssh.Channel
	drained func()
}

func (d *draining) Read(p []byte) (int, error) {
	n, err := d.Channel.Read(p)
	if err != nil {
		d.drained()
	}
	return n, err
}

func (d *draining) Close() error {
	d.drained()
	return d.Channel.Close()
}

// pipes has what package ssh calls of a connection.
type pipes struct {
	net.Conn
	in  io.ReadCloser
	out io.WriteCloser
}

func (p pipes) Read(b []byte) (int, error)  { return p.in.Read(b) }
func (p pipes) Write(b []byte) (int, error) { return p.out.Write(b) }
func (p pipes) Close() error                { return errors.Join(p.out.Close(), p.in.Close()) }
func (pipes) LocalAddr() net.Addr           { return &net.UnixAddr{} }
func (pipes) RemoteAddr() net.Addr          { return &net.UnixAddr{} }
