package network

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"sbx/internal/base/link"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/ethernet"
)

const (
	// maxHandshakes counts the connections still being opened. Further SYNs are dropped,
	// and the guest sends them again.
	maxHandshakes = 256
	// keepalive finds connections that the guest has forgotten without a word.
	keepalive = 2 * time.Minute
)

// handleTCP runs in a goroutine of its own for each new connection.
func (s *Stack) handleTCP(request *tcp.ForwarderRequest) {
	if !s.enter() {
		request.Complete(false)
		return
	}
	defer s.tasks.Done()
	id := request.ID()
	// The limit counts all that the guest opens, to the gateway too.
	defer s.connections.Add(-1)
	if s.connections.Add(1) > int64(s.gate.MaxConnections()) {
		_ = s.gate.Deny(target("tcp", id), egress.OverLimit)
		request.Complete(true)
		return
	}

	serve := s.service(id.LocalPort)
	if serve == nil || id.LocalAddress != ethernet.Address(link.GatewayIP) {
		// Dialling first lets the guest's connect fail as it would on the host.
		upstream, err := s.gate.Dial(s.ctx, target("tcp", id))
		if err != nil {
			request.Complete(true)
			return
		}
		defer upstream.Close()
		serve = func(ctx context.Context, guest *guestConn) {
			s.joiner.Join(ctx, guest, upstream, upstream.Flow(), s.dialDirectly)
			upstream.Close()
		}
	}
	s.accept(request, serve)
}

func (s *Stack) dialDirectly(ctx context.Context, t egress.Target) (net.Conn, *egress.Flow, error) {
	conn, err := s.gate.Dial(ctx, t)
	if err != nil {
		return nil, nil, err
	}
	return conn, conn.Flow(), nil
}

// accept returns when the connection holds no more memory, which is not before
// the guest has taken the last bytes.
func (s *Stack) accept(request *tcp.ForwarderRequest, serve func(context.Context, *guestConn)) {
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	request.Complete(failure != nil)
	if failure != nil {
		return
	}
	idle := tcpip.KeepaliveIdleOption(keepalive)
	_ = endpoint.SetSockOpt(&idle) // TCP knows the option
	endpoint.SocketOptions().SetKeepAlive(true)

	guest := &guestConn{TCPConn: gonet.NewTCPConn(&queue, endpoint), endpoint: endpoint}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	over, end := context.WithCancel(s.ctx)
	defer end()
	// It is called with the endpoint's lock held, which State does not take.
	watch := func(waiter.EventMask) {
		switch tcp.EndpointState(endpoint.State()) {
		case tcp.StateError, tcp.StateClose, tcp.StateTimeWait:
			end()
			if !guest.finished.Load() {
				cancel()
			}
		}
	}
	entry := waiter.NewFunctionEntry(waiter.EventHUp|waiter.EventErr|waiter.ReadableEvents|waiter.WritableEvents, watch)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	watch(0)

	serve(ctx, guest)
	guest.Close()
	watch(0)
	<-over.Done()
}

// A guestConn is a connection that the guest opened.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	// finished says that all has been written. The connection may then end in
	// good order while the guest's last bytes are still to be read.
	finished atomic.Bool
}

func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if errors.Is(err, io.EOF) {
		// If netstack has to repeat its own FIN it forgets the guest's, and
		// would wait a minute for another, while the connection counts against the limit.
		linger := tcpip.TCPLingerTimeoutOption(time.Second)
		_ = c.endpoint.SetSockOpt(&linger) // TCP knows the option
	}
	return n, err
}

func (c *guestConn) CloseWrite() error {
	c.finished.Store(true)
	return c.TCPConn.CloseWrite()
}

func (c *guestConn) Reset() { c.endpoint.Abort() }

// target reads the guest's destination, which is the stack's local end.
func target(network string, id stack.TransportEndpointID) egress.Target {
	return egress.Target{Network: network, Host: id.LocalAddress.String(), Port: id.LocalPort}
}
