package guest

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/agentproto"
)

type tcpForward struct {
	Host string
	Port uint32
}

type unixForward struct{ Path string }

// forwards holds what closes each forward, under the request that made it.
type forwards map[any]func()

// serveRequests serves the requests that concern the whole connection: those
// for sockets in the guest that lead back to the client.
func (c *connection) serveRequests(requests <-chan *ssh.Request) {
	open := forwards{}
	for request := range requests {
		c.serveRequest(open, request)
	}
}

func (c *connection) serveRequest(open forwards, request *ssh.Request) {
	defer c.agent.activity.begin()()
	var (
		tcp             tcpForward
		unix            unixForward
		key             any
		release, accept func()
		answer          []byte
	)
	if ssh.Unmarshal(request.Payload, &tcp) == nil {
		key = tcp
	} else if ssh.Unmarshal(request.Payload, &unix) == nil {
		key = unix
	}
	switch {
	case request.Type == agentproto.RequestUser:
		_ = request.Reply(c.setUser(string(request.Payload)), nil)
		return
	case request.Type == "tcpip-forward" && key == tcp:
		asked := tcp.Port
		if release, accept = c.forwardTCP(&tcp); asked == 0 {
			key, answer = tcp, ssh.Marshal(struct{ Port uint32 }{tcp.Port})
		}
	case request.Type == "streamlocal-forward@openssh.com" && key == unix:
		release, accept = c.forwardUnix(unix.Path)
	case request.Type == "cancel-tcpip-forward", request.Type == "cancel-streamlocal-forward@openssh.com":
		if cancel := open[key]; cancel != nil {
			cancel()
			delete(open, key)
			_ = request.Reply(true, nil)
			return
		}
	}
	if release == nil {
		_ = request.Reply(false, nil)
		return
	}
	stop := context.AfterFunc(c.ended, release)
	open[key] = func() {
		if stop() {
			release()
		}
	}
	_ = request.Reply(true, answer)
	// Only now does the client know the forward that channels will name.
	accept()
}

// forwardTCP listens, and fills in the port if that was zero. On failure both
// results are nil.
func (c *connection) forwardTCP(forward *tcpForward) (release, accept func()) {
	hosts := []string{forward.Host}
	switch forward.Host {
	case "localhost":
		hosts = loopbacks()
	case "*":
		hosts = []string{""}
	}
	var listeners []net.Listener
	for _, host := range hosts {
		listener, err := listenTCP(c.ended, host, forward.Port)
		if err != nil {
			break // the first is required, and IPv6 a bonus
		}
		forward.Port = uint32(listener.Addr().(*net.TCPAddr).Port)
		listeners = append(listeners, listener)
	}
	if len(listeners) == 0 {
		return nil, nil
	}
	bound := *forward
	describe := func(conn net.Conn) []byte {
		origin := conn.RemoteAddr().(*net.TCPAddr)
		return append(ssh.Marshal(bound), ssh.Marshal(tcpForward{origin.IP.String(), uint32(origin.Port)})...)
	}
	release = func() {
		for _, listener := range listeners {
			listener.Close()
		}
	}
	accept = func() {
		for _, listener := range listeners {
			c.leadBack(listener, "forwarded-tcpip", describe)
		}
	}
	return release, accept
}

// listenTCP makes sockets that never wake an idle guest with keep-alives.
func listenTCP(ctx context.Context, host string, port uint32) (net.Listener, error) {
	if host != "" && net.ParseIP(host) == nil {
		addresses, err := goResolver().LookupHost(ctx, host)
		if err != nil {
			return nil, err
		}
		host = addresses[0]
	}
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", joinHostPort(host, port))
}

// forwardUnix is forwardTCP for a socket file, which only the user may use.
func (c *connection) forwardUnix(name string) (release, accept func()) {
	user, err := c.account()
	if err != nil {
		return nil, nil
	}
	var listener net.Listener
	err = user.do(func() (err error) {
		listener, err = listenUnix(user.socketPath(name))
		return err
	})
	if err != nil {
		return nil, nil
	}
	release = func() { _ = user.do(listener.Close) }
	accept = func() {
		c.leadBack(listener, "forwarded-streamlocal@openssh.com", func(net.Conn) []byte {
			return ssh.Marshal(struct{ Path, Reserved string }{Path: name})
		})
	}
	return release, accept
}

// listenUnix takes the place of a socket on which nobody listens, such as a
// crash leaves behind.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSocket != 0 {
		conn, err := net.Dial("unix", path)
		if err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			os.Remove(path)
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	// Until now the umask has kept others from connecting.
	_ = os.Chmod(path, 0o600)
	return listener, nil
}

// leadBack opens a channel to the client for each connection to listener.
func (c *connection) leadBack(listener net.Listener, kind string, describe func(net.Conn) []byte) {
	spawn(func() {
		acceptAll(listener, func(conn net.Conn) {
			spawn(func() {
				defer c.agent.activity.begin()()
				channel, requests, err := c.ssh.OpenChannel(kind, describe(conn))
				if err != nil {
					conn.Close()
					return
				}
				relay(channel, requests, conn)
			})
		})
	})
}

// forwardAgent makes the socket of the client's ssh-agent. Editors count on it
// lasting as long as the connection, not the session that asked.
func (c *connection) forwardAgent() error {
	user, err := c.account()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.agentSocket != "" {
		return nil
	}
	const parent = "/run/sbx"
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, "ssh-")
	if err != nil {
		return err
	}
	socket := filepath.Join(dir, "agent")
	listener, err := listenUnix(socket)
	if err != nil {
		os.Remove(dir)
		return err
	}
	context.AfterFunc(c.ended, func() {
		listener.Close()
		os.Remove(dir)
	})
	// The directory stays root's, so the user cannot swap what root will unlink.
	if err := errors.Join(os.Lchown(socket, int(user.uid), int(user.gid)), os.Chmod(dir, 0o711)); err != nil {
		return err
	}
	c.leadBack(listener, "auth-agent@openssh.com", func(net.Conn) []byte { return nil })
	c.agentSocket = socket
	return nil
}

func (c *connection) agentSocketPath() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.agentSocket
}
