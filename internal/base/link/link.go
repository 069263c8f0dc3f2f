// Package link describes the private Ethernet link between a guest and its
// supervisor. Every workspace has a link of its own, so all use the same
// addresses and a clone need not change its own.
package link

import (
	"io"
	"net"
	"net/netip"
)

// The addresses are from the range set aside for benchmarks (RFC 2544), so
// they hide no company network and no public host.
var (
	Subnet    = netip.MustParsePrefix("198.19.255.0/29")
	GatewayIP = netip.MustParseAddr("198.19.255.1") // router, DNS server and HTTP proxy
	GuestIP   = netip.MustParseAddr("198.19.255.2")

	// Services is the network of a guest's Compose services, which the guest routes, being ServicesRouter there.
	Services       = netip.MustParsePrefix("198.19.255.128/25")
	ServicesRouter = netip.MustParseAddr("198.19.255.129")

	GatewayMAC = net.HardwareAddr{0x02, 0x73, 0x62, 0x78, 0x00, 0x01}
	GuestMAC   = net.HardwareAddr{0x02, 0x73, 0x62, 0x78, 0x00, 0x02}
)

const (
	// AgentPort is where the agent listens on GuestIP.
	AgentPort = 1022

	// MTU is as large as every runtime carries, because the cost of a
	// user-space network is per frame.
	MTU = 65520

	// MaxFrame is MTU and the Ethernet header.
	MaxFrame = MTU + 14
)

// A Link is the host's end. Each Read and each Write is one whole Ethernet
// frame of at most [MaxFrame] bytes. One goroutine reads and one writes; Close
// unblocks both. Checksums in frames from the guest may be unfinished, so the
// reader does not verify them.
type Link interface {
	io.ReadWriteCloser
}
