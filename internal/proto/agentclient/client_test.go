package agentclient_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
)

// These tests face agents that misbehave. The real one is tested in pkg/guest.

func connect(t *testing.T, serve func(ssh.NewChannel)) *agentclient.Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, key, _ := ed25519.GenerateKey(nil)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		config := &ssh.ServerConfig{NoClientAuth: true}
		signer, _ := ssh.NewSignerFromKey(key)
		config.AddHostKey(signer)
		if _, channels, _, err := ssh.NewServerConn(conn, config); err == nil {
			for request := range channels {
				go serve(request)
			}
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	client, err := agentclient.Connect(t.Context(), conn, key)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func answering(text string, times int) func(ssh.NewChannel) {
	return func(request ssh.NewChannel) {
		channel, _, err := request.Accept()
		for ; err == nil && times != 0; times-- {
			_, err = io.WriteString(channel, text)
		}
		if channel != nil {
			channel.Close()
		}
	}
}

func TestSilenceEndsWithTheContext(t *testing.T) {
	c := connect(t, func(ssh.NewChannel) {})
	mute := connect(t, func(request ssh.NewChannel) { _, _, _ = request.Accept() })
	for name, call := range map[string]func(context.Context) error{
		"sync":     c.Sync,
		"accepted": mute.Shutdown,
		"unpack":   func(ctx context.Context) error { return mute.Unpack(ctx, "/", strings.NewReader("")) },
		"start":    func(ctx context.Context) error { _, err := c.Start(ctx, agentproto.Command{}); return err },
		"dial":     func(ctx context.Context) error { _, err := c.Dial(ctx, "tcp", "localhost:1"); return err },
		"connect": func(ctx context.Context) error {
			conn, _ := net.Pipe()
			_, key, _ := ed25519.GenerateKey(nil)
			_, err := agentclient.Connect(ctx, conn, key)
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
	}
}

func TestBadAnswers(t *testing.T) {
	for name, serve := range map[string]func(ssh.NewChannel){
		"endless": answering(strings.Repeat("[", 4096), -1),
		"none":    answering("", 0),
		"escapes": func(request ssh.NewChannel) {
			_ = request.Reject(ssh.ConnectionFailed, `{"code":"no_room","message":"\u001b[2J`+strings.Repeat("x", 100_000)+`"}`)
		},
	} {
		err := connect(t, serve).Sync(t.Context())
		if !problem.Is(err, problem.Unavailable) || len(err.Error()) > 2000 || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%s: got %.100q", name, err)
		}
	}
}

func TestAgentOfAnotherVersion(t *testing.T) {
	newer := connect(t, answering(`{"version":9,"novel":{},"warnings":["a\u001bb"]}`, 1))
	welcome, err := newer.Hello(t.Context(), agentproto.Hello{})
	if err != nil || welcome.Version != 9 || welcome.Warnings[0] != "a?b" {
		t.Errorf("got %+v, %v", welcome, err)
	}
	older := connect(t, func(request ssh.NewChannel) { _ = request.Reject(ssh.UnknownChannelType, "") })
	if _, err := older.Stats(t.Context()); !problem.Is(err, problem.Conflict) {
		t.Errorf("got %v", err)
	}
}
