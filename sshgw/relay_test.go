package sshgw

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"sbx/internal/state/layout"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connected(t *testing.T) (a, b net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	a, err = net.Dial("tcp", l.Addr().String())
	must(t, err)
	b, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { a.Close(); b.Close() })
	return a, b
}

// relayed gives a client, and the stand-in for a guest's agent to which it is
// relayed. The agent grants every request, and the client accepts every channel.
func relayed(t *testing.T) (client ssh.Conn, agent Upstream) {
	id, err := LoadIdentity(layout.Home(t.TempDir()))
	must(t, err)
	login := &ssh.ClientConfig{Auth: []ssh.AuthMethod{ssh.PublicKeys(id.Owner)}, HostKeyCallback: ssh.FixedHostKey(id.Host.PublicKey())}
	outer, front := connected(t)
	back, inner := connected(t)
	ready := make(chan error)
	go func() {
		config := &ssh.ServerConfig{NoClientAuth: true}
		config.AddHostKey(id.Host)
		var err error
		agent.Conn, agent.Channels, agent.Requests, err = ssh.NewServerConn(inner, config)
		ready <- err
		for request := range agent.Requests {
			_ = request.Reply(true, nil)
		}
	}()
	go Server{HostKey: id.Host, Knows: id.Owns, Open: func(context.Context, Login) (u Upstream, err error) {
		u.Conn, u.Channels, u.Requests, err = ssh.NewClientConn(back, "", login)
		return u, err
	}}.Serve(t.Context(), front)
	client, channels, _, err := ssh.NewClientConn(outer, "", login)
	must(t, errors.Join(err, <-ready))
	go func() {
		for request := range channels {
			_, _, _ = request.Accept()
		}
	}()
	return client, agent
}

// session opens one, and gives both its ends.
func session(t *testing.T, client ssh.Conn, agent Upstream) (near, far *end) {
	near, far = new(end), new(end)
	accepted := make(chan error)
	go func() {
		var err error
		far.Channel, far.requests, err = (<-agent.Channels).Accept()
		accepted <- err
	}()
	var err error
	near.Channel, near.requests, err = client.OpenChannel("session", nil)
	must(t, errors.Join(err, <-accepted))
	return near, far
}

func TestOnlyWhatWasAskedForComesBack(t *testing.T) {
	client, agent := relayed(t)
	origin := ssh.Marshal(tcpForward{"127.0.0.1", 1})
	asked, other := ssh.Marshal(tcpForward{"localhost", 80}), ssh.Marshal(tcpForward{"localhost", 22})
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, c := range []struct {
			name, kind string
			extra      []byte
		}{
			{"port", "forwarded-tcpip", append(asked, origin...)},
			{"another port", "forwarded-tcpip", append(other, origin...)},
			{"socket", "forwarded-streamlocal@openssh.com", ssh.Marshal(struct{ Path, Reserved string }{Path: "/s"})},
			{"agent", "auth-agent@openssh.com", nil}, {"x11", "x11", origin}, {"session", "session", nil},
		} {
			if _, _, err := agent.Conn.OpenChannel(c.kind, c.extra); err == nil {
				got = append(got, c.name)
			}
		}
		if strings.Join(got, ", ") != want {
			t.Fatalf("these came back: %q; want %q", got, want)
		}
	}
	request := func(kind string, payload []byte) {
		_, _, err := client.SendRequest(kind, true, payload)
		must(t, err)
	}
	expect("")
	request("tcpip-forward", asked)
	expect("port")
	request("cancel-tcpip-forward", asked)
	request("streamlocal-forward@openssh.com", ssh.Marshal(unixForward{"/s"}))
	expect("socket")
	near, far := session(t, client, agent)
	_, err := near.SendRequest("auth-agent-req@openssh.com", false, nil)
	must(t, err)
	<-far.requests
	expect("socket, agent")
}

func TestAQuickCommandKeepsItsReplyOutputAndStatus(t *testing.T) {
	client, agent := relayed(t)
	for range 300 {
		near, far := session(t, client, agent)
		go func() {
			_ = (<-far.requests).Reply(true, nil)
			_, _ = io.WriteString(far, "out")
			_, _ = far.SendRequest("anything-else", false, nil)
			_, _ = far.SendRequest("exit-status", false, []byte{0, 0, 0, 5})
			_ = far.CloseWrite()
			far.Close()
		}()
		ok, err := near.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{"true"}))
		out, _ := io.ReadAll(near)
		// Some clients stop listening at the end of the output.
		if early := len(near.requests); !ok || string(out) != "out" || early != 1 || (<-near.requests).Type != "exit-status" {
			t.Fatalf("reply %v (%v), output %q, %d requests before its end", ok, err, out, early)
		}
	}
}
