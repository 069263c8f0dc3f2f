package ethernet

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/icmp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// NIC is the number of a stack's only card.
const NIC tcpip.NICID = 1

// socketBuffer is the most that a connection holds in each direction. The
// round trip is so short that more gains nothing.
const socketBuffer = 1 << 20

// NewStack returns an IPv4 stack on w that has the address self and sends
// everything to the peer. It never asks for the peer's hardware address, so the
// first packet to a guest does not wait for ARP.
func (w *Wire) NewStack(self, peer netip.Addr, peerMAC net.HardwareAddr) (*stack.Stack, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol, icmp.NewProtocol4},
	})
	// No segment lingers on a link with one hop.
	timeWait := tcpip.TCPTimeWaitTimeoutOption(time.Second)
	// RACK takes the pauses of a busy host for loss.
	recovery := tcpip.TCPRecovery(0)
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: Address(self).WithPrefix()}
	for _, err := range []tcpip.Error{
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: socketBuffer, Max: socketBuffer}),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: socketBuffer, Max: socketBuffer}),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &timeWait),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &recovery),
		s.CreateNIC(NIC, w.Endpoint()),
		s.AddProtocolAddress(NIC, address, stack.AddressProperties{}),
		s.AddStaticNeighbor(NIC, ipv4.ProtocolNumber, Address(peer), tcpip.LinkAddress(peerMAC)),
	} {
		if err != nil {
			s.Destroy()
			return nil, fmt.Errorf("set up the network stack: %s", err)
		}
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, Gateway: Address(peer), NIC: NIC}})
	return s, nil
}

// Address is netstack's form of an IPv4 address.
func Address(addr netip.Addr) tcpip.Address { return tcpip.AddrFrom4(addr.As4()) }

// FullAddress is netstack's form of an IPv4 address and port.
func FullAddress(addr netip.Addr, port uint16) tcpip.FullAddress {
	return tcpip.FullAddress{NIC: NIC, Addr: Address(addr), Port: port}
}
