package netns

import (
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/icmp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/raw"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// A namespace is a stack, and what gVisor does not save of it. It is also the
// stack's clock, which is how it is found from the stack.
type namespace struct {
	tcpip.Clock
	network *Network
	stack   *netstack.Stack
	ended   atomic.Bool

	// These are set only during a capture and a restore.
	devices []*device
	routes  []tcpip.Route
	tracked *stack.ConnTrack

	tablesMu sync.Mutex
	tables   []*table
}

func newNamespace(n *Network) (*namespace, error) {
	ns := &namespace{Clock: n.clock, network: n}
	watched := func(s *stack.Stack) stack.TransportProtocol { return &endWatch{icmp.NewProtocol4(s), ns} }
	s := stack.New(stack.Options{
		NetworkProtocols:         []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols:       []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol, watched, icmp.NewProtocol6},
		Clock:                    ns,
		Stats:                    netstack.Metrics,
		HandleLocal:              true,
		RawFactory:               raw.EndpointFactory{},
		AllowPacketEndpointWrite: true,
		DefaultIPTables:          netfilter.DefaultLinuxTables,
	})
	ns.stack = netstack.NewStack(s, n.kernel.UniqueID())
	sack, moderate, ttl := tcpip.TCPSACKEnabled(true), tcpip.TCPModerateReceiveBufferOption(true), tcpip.DefaultTTLOption(netstack.DefaultTTL)
	return ns, firstError(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &sack),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &moderate),
		s.SetNetworkProtocolOption(ipv4.ProtocolNumber, &ttl),
		s.SetNetworkProtocolOption(ipv6.ProtocolNumber, &ttl),
	)
}

func namespaceOf(s inet.Stack) *namespace { return s.(*netstack.Stack).Stack.Clock().(*namespace) }

// AfterFunc lets timers die with the namespace. Nothing else stops the firewall's, which would keep all of it in memory.
func (ns *namespace) AfterFunc(d time.Duration, f func()) tcpip.Timer {
	return ns.Clock.AfterFunc(d, func() {
		if !ns.ended.Load() {
			f()
		}
	})
}

// endWatch is a protocol that notices the end of its namespace, of which gVisor gives no other sign.
type endWatch struct {
	stack.TransportProtocol
	ns *namespace
}

func (w *endWatch) Close() {
	w.TransportProtocol.Close()
	w.ns.ended.Store(true)
	w.ns.network.remove(w.ns)
	// gVisor would do this in the background, where a capture could find half of a veth pair.
	s := w.ns.stack.Stack
	for id := range s.NICInfo() {
		_ = s.RemoveNIC(id) // It may have gone with its peer.
	}
}
