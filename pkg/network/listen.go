package network

import (
	"net"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"sbx/internal/link"
	"sbx/pkg/network/internal/wire"
)

// Listen takes the guest's connections to a TCP port of the gateway. No egress
// rule applies to them, and the caller limits their number. Closing the stack
// ends them and the listener.
func (s *Stack) Listen(port uint16) (net.Listener, error) {
	l, err := gonet.ListenTCP(s.net, wire.FullAddress(link.GatewayIP, port), ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return l, nil
}
