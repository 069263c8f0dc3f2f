package network

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"sbx/internal/base/link"
)

// portUnreachable is the frame that passes on a server's refusal of a UDP flow.
// The datagram that it should quote is gone, but the guest needs only the
// addresses and ports to find the socket.
func portUnreachable(id stack.TransportEndpointID) []byte {
	quoted := make(header.UDP, header.UDPMinimumSize)
	quoted.Encode(&header.UDPFields{SrcPort: id.RemotePort, DstPort: id.LocalPort, Length: header.UDPMinimumSize})

	message := append(make(header.ICMPv4, header.ICMPv4MinimumSize), ipPacket(header.UDPProtocolNumber, id.RemoteAddress, id.LocalAddress, quoted)...)
	message.SetType(header.ICMPv4DstUnreachable)
	message.SetCode(header.ICMPv4PortUnreachable)
	message.SetChecksum(^checksum.Checksum(message, 0))

	frame := make(header.Ethernet, header.EthernetMinimumSize)
	frame.Encode(&header.EthernetFields{
		SrcAddr: tcpip.LinkAddress(link.GatewayMAC), DstAddr: tcpip.LinkAddress(link.GuestMAC), Type: header.IPv4ProtocolNumber,
	})
	return append(frame, ipPacket(header.ICMPv4ProtocolNumber, id.LocalAddress, id.RemoteAddress, message)...)
}

func ipPacket(protocol tcpip.TransportProtocolNumber, from, to tcpip.Address, payload []byte) []byte {
	packet := append(make(header.IPv4, header.IPv4MinimumSize), payload...)
	packet.Encode(&header.IPv4Fields{TotalLength: uint16(len(packet)), TTL: 64, Protocol: uint8(protocol), SrcAddr: from, DstAddr: to})
	packet.SetChecksum(^packet.CalculateChecksum())
	return packet
}
