// Package network is a workspace's network: a TCP/IP stack in user space at the
// host's end of the guest's link. It turns the guest's connections into sockets
// of the host, and is the guest's router, DNS server and HTTP proxy. It needs no
// privilege and changes nothing on the host.
package network

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"sbx/internal/base/link"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/dns"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/ethernet"
	"sbx/pkg/network/internal/intercept"
	"sbx/pkg/network/internal/proxy"
)

// The gateway's services. The proxies answer even when the host has none: a
// resumed process may remember that it had.
const (
	dnsPort   = 53
	proxyPort = 3128
	// apt has its own because its proxy is often a cache that serves nothing else.
	aptProxyPort = 3142
)

// Config adjusts a [Stack]. The zero value works.
type Config struct {
	// Logger is told of trouble on the link. Nil means no log.
	Logger *slog.Logger
	// Policy holds from the guest's first packet on. Nil means open, with no secrets.
	Policy *Policy
	// Audit is told of each connection that is allowed or denied, and of each
	// use of a secret, as often as the guest likes. It may be nil.
	Audit func(api.AuditEvent)
}

// A Stack is one workspace's network. Its methods may be called at the same time.
type Stack struct {
	wire *ethernet.Wire
	net  *stack.Stack
	gate *egress.Gate
	// joiner carries the connections that the gate has let through.
	joiner *intercept.Joiner

	// services are the gateway's TCP servers, by port.
	services    map[uint16]func(context.Context, *guestConn)
	connections atomic.Int64 // the guest's, over TCP
	flows       flowTable

	ctx    context.Context // ends when Close starts
	cancel context.CancelFunc
	mu     sync.Mutex // guards services, and orders the start of a task against Close
	tasks  sync.WaitGroup
	close  func() error
}

// New starts a network on l, with the proxy settings that the host has now.
// The stack owns l from here on, and closes it even when New fails.
func New(l link.Link, cfg Config) (*Stack, error) {
	return start(l, cfg, hostnet.Host{}, egress.ThisHost())
}

func start(l link.Link, cfg Config, settings hostnet.Host, host egress.Host) (*Stack, error) {
	log := cfg.Logger
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	if cfg.Audit == nil {
		cfg.Audit = func(api.AuditEvent) {}
	}
	var err error
	if cfg.Policy == nil {
		if cfg.Policy, err = NewPolicy(api.Egress{}, nil, nil); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	roots := sync.OnceValue(settings.Roots)
	s := &Stack{
		wire:   ethernet.New(l, link.GatewayMAC, log),
		gate:   egress.New(host, cfg.Policy.egress, cfg.Audit),
		joiner: intercept.New(cfg.Policy.secrets, roots, cfg.Audit),
	}
	if s.net, err = s.wire.NewStack(link.GatewayIP, link.GuestIP, link.GuestMAC); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.close = sync.OnceValue(s.shutDown)
	if err := s.serve(settings, roots); err != nil {
		s.net.Destroy()
		return nil, errors.Join(err, l.Close())
	}
	s.wire.Start(admit)
	return s, nil
}

func (s *Stack) serve(settings hostnet.Host, roots func() *x509.CertPool) error {
	// The stack stands in for every address outside.
	if err := s.net.SetPromiscuousMode(ethernet.NIC, true); err != nil {
		return fmt.Errorf("accept packets for any address: %s", err)
	}
	if err := s.net.SetSpoofing(ethernet.NIC, true); err != nil {
		return fmt.Errorf("send packets from any address: %s", err)
	}
	s.net.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s.net, 0, maxHandshakes, s.handleTCP).HandlePacket)
	s.net.SetTransportProtocolHandler(udp.ProtocolNumber, s.handleUDP)

	names := dns.New(settings, s.gate, s.gate.DialResolver)
	route := settings.Proxies().Route
	general := proxy.New(s.gate, s.joiner, roots, route)
	apt := proxy.New(s.gate, s.joiner, roots, settings.AptProxies().Route(route))
	s.services = map[uint16]func(context.Context, *guestConn){
		dnsPort:      func(ctx context.Context, c *guestConn) { names.ServeStream(ctx, c) },
		proxyPort:    func(ctx context.Context, c *guestConn) { general.Serve(ctx, c) },
		aptProxyPort: func(ctx context.Context, c *guestConn) { apt.Serve(ctx, c) },
	}

	address := ethernet.FullAddress(link.GatewayIP, dnsPort)
	queries, err := gonet.DialUDP(s.net, &address, nil, ipv4.ProtocolNumber)
	if err != nil {
		return fmt.Errorf("listen for DNS queries: %w", err)
	}
	s.tasks.Go(func() { names.ServePackets(s.ctx, queries) })
	return nil
}

// Traffic is the number of payload bytes that have moved between the guest and
// the outside, either way. Connections from [Stack.DialGuest] and DNS queries
// to the gateway do not count.
func (s *Stack) Traffic() uint64 { return s.gate.Traffic() }

// Sent is the part of Traffic that the guest has sent. more has a value once that may have grown, for one reader.
func (s *Stack) Sent() (bytes int64, more <-chan struct{}) { return s.gate.Sent() }

// Close closes the link and ends every connection. It does not wait for the
// guest, and may be called again.
func (s *Stack) Close() error { return s.close() }

func (s *Stack) shutDown() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	err := s.wire.Close()

	done := make(chan struct{})
	go func() { s.tasks.Wait(); close(done) }()
	for {
		// A task may be just about to open an endpoint, so once is not enough.
		for _, endpoint := range s.net.RegisteredEndpoints() {
			endpoint.Abort()
		}
		select {
		case <-done:
			s.net.Destroy()
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// enter registers a task for Close to wait for, unless it is too late. The task
// ends with s.tasks.Done.
func (s *Stack) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.tasks.Add(1)
	return true
}

// admit lets in IPv4 from the guest or one of its services to a single other, and ARP
// for the gateway and the host. The stack would answer ARP for any address, the guest's included.
func admit(frame []byte) bool {
	if len(frame) < header.EthernetMinimumSize {
		return false
	}
	payload := frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		arp := header.ARP(payload)
		return arp.IsValid() &&
			([4]byte(arp.ProtocolAddressTarget()) == link.GatewayIP.As4() || [4]byte(arp.ProtocolAddressTarget()) == egress.HostAddr().As4()) &&
			[4]byte(arp.ProtocolAddressSender()) == link.GuestIP.As4()
	case header.IPv4ProtocolNumber:
		ip := header.IPv4(payload)
		if !ip.IsValid(len(payload)) {
			return false
		}
		to, guest := ip.DestinationAddress(), ethernet.Address(link.GuestIP)
		fromGuest := ip.SourceAddress() == guest || link.Services.Contains(netip.AddrFrom4(ip.SourceAddress().As4()))
		return fromGuest && to != guest && to != header.IPv4Broadcast && !header.IsV4MulticastAddress(to)
	}
	return false
}
