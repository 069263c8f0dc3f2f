package network

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"sbx/internal/base/link"
	"sbx/pkg/network/internal/egress"
)

// Listen serves a TCP port of the gateway's address, which only this workspace's
// guest can reach, whatever its egress policy. The connections count towards
// the guest's limits, and have a CloseWrite method. A port that is taken fails
// with [syscall.EADDRINUSE]. The listener ends with the stack.
func (s *Stack) Listen(port uint16) (net.Listener, error) {
	l := &listener{gate: s.gate, addr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(link.GatewayIP, port)), arrivals: make(chan net.Conn)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if port == 0 || s.services[port] != nil {
		return nil, fmt.Errorf("listen on port %d of the gateway: %w", port, syscall.EADDRINUSE)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	l.done = ctx.Done()
	l.close = sync.OnceFunc(func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.services, port)
	})
	s.services[port] = l.serve
	return l, nil
}

func (s *Stack) service(port uint16) func(context.Context, *guestConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.services[port]
}

type listener struct {
	gate     *egress.Gate
	addr     net.Addr
	arrivals chan net.Conn
	done     <-chan struct{}
	close    func()
}

// serve lends a connection out until it is closed or broken.
func (l *listener) serve(ctx context.Context, guest *guestConn) {
	ctx, giveBack := context.WithCancel(ctx)
	defer giveBack()
	select {
	case l.arrivals <- lentConn{l.gate.PaceGuest(guest), giveBack}:
		<-ctx.Done()
	case <-l.done:
		guest.Reset()
	case <-ctx.Done():
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Close() error {
	l.close()
	return nil
}

type lentConn struct {
	*egress.Conn
	giveBack func()
}

func (c lentConn) Close() error {
	defer c.giveBack()
	return c.Conn.Close()
}
