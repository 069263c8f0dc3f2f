package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"sbx/internal/base/link"
	"sbx/pkg/network/internal/ethernet"
)

// A silent guest is asked again after a thousandth of the time that it has
// been silent, within these bounds.
const (
	minSYNInterval = 5 * time.Millisecond
	maxSYNInterval = 100 * time.Millisecond
)

// DialGuest connects to a TCP port at the guest's address. While the guest is
// silent it asks every few milliseconds, for two minutes or until ctx ends. A
// closed port fails at once with [syscall.ECONNREFUSED], and a link that has
// ended with [net.ErrClosed]. The connection has a CloseWrite method.
//
// The local port is random. Should a restored guest remember a connection from
// that very port, its answer draws a reset and the next SYN gets through.
func (s *Stack) DialGuest(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := s.dialGuest(ctx, port)
	if err != nil {
		return nil, fmt.Errorf("connect to port %d of the guest: %w", port, err)
	}
	return conn, nil
}

func (s *Stack) dialGuest(ctx context.Context, port uint16) (net.Conn, error) {
	if !s.enter() {
		return nil, net.ErrClosed
	}
	defer s.tasks.Done()
	var queue waiter.Queue
	endpoint, failure := s.net.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if failure != nil {
		return nil, asError(failure)
	}
	if err := s.connect(ctx, endpoint, &queue, port); err != nil {
		endpoint.Abort()
		if s.ctx.Err() != nil {
			return nil, net.ErrClosed
		}
		return nil, err
	}
	return gonet.NewTCPConn(&queue, endpoint), nil
}

func (s *Stack) connect(ctx context.Context, endpoint tcpip.Endpoint, queue *waiter.Queue, port uint16) error {
	entry, settled := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)

	if failure := endpoint.Bind(ethernet.FullAddress(link.GatewayIP, 0)); failure != nil {
		return asError(failure)
	}
	local, failure := endpoint.GetLocalAddress()
	if failure != nil {
		return asError(failure)
	}
	repeat, forget := s.wire.WatchSYN(local.Port)
	defer forget()

	failure = endpoint.Connect(ethernet.FullAddress(link.GuestIP, port))
	if _, started := failure.(*tcpip.ErrConnectStarted); !started {
		return asError(failure)
	}
	for began := time.Now(); ; repeat() {
		select {
		case <-settled:
			return asError(endpoint.LastError())
		case <-ctx.Done():
			return ctx.Err()
		case <-s.wire.Dead():
			return net.ErrClosed
		case <-time.After(min(max(time.Since(began)/1000, minSYNInterval), maxSYNInterval)):
		}
	}
}

func asError(failure tcpip.Error) error {
	switch failure.(type) {
	case nil:
		return nil
	case *tcpip.ErrConnectionRefused:
		return syscall.ECONNREFUSED
	case *tcpip.ErrTimeout:
		return syscall.ETIMEDOUT
	}
	return errors.New(failure.String())
}
