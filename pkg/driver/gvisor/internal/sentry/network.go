package sentry

import (
	gocontext "context"
	"fmt"
	"net/netip"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/loopback"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/icmp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/raw"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"sbx/internal/link"
	"sbx/pkg/driver/gvisor/internal/saved"
)

// stackMaker makes the network stack of each of the guest's network namespaces.
type stackMaker struct {
	kernel *kernel.Kernel
	clock  tcpip.Clock
}

func (m *stackMaker) CreateStack() (inet.Stack, error) { return m.withLoopback() }

func (m *stackMaker) withLoopback() (*netstack.Stack, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol, icmp.NewProtocol4, icmp.NewProtocol6},
		Clock:              m.clock,
		Stats:              netstack.Metrics,
		HandleLocal:        true,
		RawFactory:         raw.EndpointFactory{},
		DefaultIPTables:    netfilter.DefaultLinuxTables,
	})
	sack, moderate, ttl := tcpip.TCPSACKEnabled(true), tcpip.TCPModerateReceiveBufferOption(true), tcpip.DefaultTTLOption(netstack.DefaultTTL)
	err := firstError(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &sack),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &moderate),
		s.SetNetworkProtocolOption(ipv4.ProtocolNumber, &ttl),
		s.SetNetworkProtocolOption(ipv6.ProtocolNumber, &ttl),
	)
	if err == nil {
		err = addLoopback(s)
	}
	return netstack.NewStack(s, m.kernel.UniqueID()), err
}

// root makes the stack that has the link to the supervisor.
func (m *stackMaker) root(wire *endpoint) (*netstack.Stack, error) {
	s, err := m.withLoopback()
	if err != nil {
		return nil, err
	}
	return s, addUplink(s.Stack, wire)
}

// rootNetwork gives a restored stack, which has only its sockets, its interfaces.
type rootNetwork struct{ wire *endpoint }

func (r rootNetwork) ConfigureNetwork(restored inet.Stack) error {
	s := restored.(*netstack.Stack).Stack
	s.SetIPTables(netfilter.DefaultLinuxTables(s.Clock(), s.InsecureRNG()))
	if err := addLoopback(s); err != nil {
		return err
	}
	return addUplink(s, r.wire)
}

func addLoopback(s *stack.Stack) error {
	_, err := addInterface(s, "lo", loopback.New(), netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128"))
	return err
}

func addUplink(s *stack.Stack, wire *endpoint) error {
	nic, err := addInterface(s, "eth0", wire, netip.PrefixFrom(link.GuestIP, link.Subnet.Bits()))
	if err != nil {
		return err
	}
	gateway := tcpip.AddrFromSlice(link.GatewayIP.AsSlice())
	s.AddRoute(tcpip.Route{Destination: header.IPv4EmptySubnet, Gateway: gateway, NIC: nic})
	return firstError(s.AddStaticNeighbor(nic, ipv4.ProtocolNumber, gateway, tcpip.LinkAddress(link.GatewayMAC)))
}

func addInterface(s *stack.Stack, name string, wire stack.LinkEndpoint, addresses ...netip.Prefix) (tcpip.NICID, error) {
	nic := s.NextNICID()
	errs := []tcpip.Error{s.CreateNICWithOptions(nic, ethernet.New(wire), stack.NICOptions{Name: name, DeliverLinkPackets: true})}
	for _, a := range addresses {
		address := tcpip.ProtocolAddress{
			Protocol:          ipv6.ProtocolNumber,
			AddressWithPrefix: tcpip.AddressWithPrefix{Address: tcpip.AddrFromSlice(a.Addr().AsSlice()), PrefixLen: a.Bits()},
		}
		if a.Addr().Is4() {
			address.Protocol = ipv4.ProtocolNumber
		}
		errs = append(errs, s.AddProtocolAddress(nic, address, stack.AddressProperties{}))
		s.AddRoute(tcpip.Route{Destination: address.AddressWithPrefix.Subnet(), NIC: nic})
	}
	return nic, firstError(errs...)
}

func firstError(errs ...tcpip.Error) error {
	for _, err := range errs {
		if err != nil {
			return fmt.Errorf("set up the guest's network: %s", err)
		}
	}
	return nil
}

func (m *stackMaker) fields() saved.Fields { return saved.Fields{&m.kernel, &m.clock} }

func (*stackMaker) StateTypeName() string                              { return "sentry.stackMaker" }
func (*stackMaker) StateFields() []string                              { return new(stackMaker).fields().Names() }
func (m *stackMaker) StateSave(to state.Sink)                          { m.fields().Save(to) }
func (m *stackMaker) StateLoad(_ gocontext.Context, from state.Source) { m.fields().Load(from) }
