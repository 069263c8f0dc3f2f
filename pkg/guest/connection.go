package guest

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/streams"
)

const (
	handshakeTimeout = 2 * time.Minute

	// lossDelay is how long the end of the stream is held back; see Read.
	lossDelay = time.Second
)

// A connection is one SSH connection from the supervisor.
type connection struct {
	*net.TCPConn
	agent *agent
	ssh   ssh.Conn

	// lost is done once channels that end were not closed by the client.
	lost     context.Context
	markLost context.CancelFunc

	// ended is done as soon as the stream has, which frees forwarded sockets.
	ended     context.Context
	markEnded context.CancelFunc

	mu          sync.Mutex
	user        string            // if not that of the hello
	agentSocket string            // of the client's ssh-agent, if forwarded
	parts       map[uint32][]byte // the fronts of long requests
}

func newConnection(a *agent, conn *net.TCPConn) *connection {
	c := &connection{TCPConn: conn, agent: a, parts: map[uint32][]byte{}}
	c.lost, c.markLost = context.WithCancel(context.Background())
	c.ended, c.markEnded = context.WithCancel(c.lost)
	return c
}

// Read notes a loss before the SSH library hears of it, because the library
// reports a lost channel just as it does a closed one. The delay lets sessions
// that the client closed just before it left see that first.
func (c *connection) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if err != nil {
		c.markEnded()
		select {
		case <-c.lost.Done():
		case <-time.After(lossDelay):
			c.markLost()
		}
	}
	return n, err
}

func (c *connection) isLost() bool { return c.lost.Err() != nil }

// drop ends a connection whose peer no longer exists, so nothing lingers to be
// sent again.
func (c *connection) drop() {
	c.markLost()
	_ = c.SetLinger(0)
	c.Close()
}

func (c *connection) serve(config *ssh.ServerConfig) {
	defer c.Close()
	defer c.markEnded()
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	end := c.agent.activity.begin()
	conn, channels, requests, err := ssh.NewServerConn(streams.Conn(c), forOneConnection(*config))
	end()
	if err != nil {
		return
	}
	_ = c.SetDeadline(time.Time{})
	c.ssh = conn
	spawn(func() { c.serveRequests(requests) })
	for request := range channels {
		spawn(func() { c.openChannel(request) })
	}
}

func (c *connection) openChannel(request ssh.NewChannel) {
	defer c.agent.activity.begin()()
	switch request.ChannelType() {
	case "session":
		c.serveSession(request)
	case "direct-tcpip":
		c.serveDirect(request, dialTCP)
	case "direct-streamlocal@openssh.com":
		c.serveDirect(request, c.dialUnix)
	case agentproto.ChannelExec:
		c.serveExec(request)
	case agentproto.ChannelUnpack:
		c.serveUnpack(request)
	default:
		c.serveCall(request)
	}
}

// setUser serves [agentproto.RequestUser].
func (c *connection) setUser(name string) bool {
	if _, err := lookupAccount(name); err != nil || name == "" {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.user = name
	return true
}

func (c *connection) userName() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.user
}

// account is whom the connection's sockets belong to.
func (c *connection) account() (*account, error) {
	if name := c.userName(); name != "" {
		return lookupAccount(name)
	}
	return c.agent.defaultAccount()
}
