package netns

import (
	"maps"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/loopback"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"sbx/internal/base/link"
)

// The kinds of device, by gVisor's names. It has none for lo and the uplink.
const (
	kindLoopback = "loopback"
	kindUplink   = ""
	kindVeth     = "veth"
	kindBridge   = "bridge"
	kindTun      = "tun" // also a tap; gVisor saves these itself, with their routes
)

const (
	loopbackID tcpip.NICID = linux.LOOPBACK_IFINDEX
	uplinkID               = loopbackID + 1
)

// A device is what it takes to make a network interface again.
type device struct {
	id, bridge tcpip.NICID
	kind, name string
	mac        tcpip.LinkAddress
	mtu        uint32
	up         bool
	addresses  []tcpip.ProtocolAddress
	// The protocols that it forwards, and those that are turned off.
	forwarded, disabled []tcpip.NetworkProtocolNumber
	end                 *vethEnd
}

func newLoopback() *device {
	return &device{id: loopbackID, kind: kindLoopback, name: "lo", mtu: 1 << 16}
}

func bootDevices() []*device {
	lo := newLoopback()
	lo.up, lo.addresses = true, []tcpip.ProtocolAddress{
		{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddressWithPrefix{Address: header.IPv4Loopback, PrefixLen: 8}},
		{Protocol: ipv6.ProtocolNumber, AddressWithPrefix: header.IPv6Loopback.WithPrefix()},
	}
	guest := tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(link.GuestIP.As4()), PrefixLen: link.Subnet.Bits()}
	return []*device{lo, {
		id: uplinkID, kind: kindUplink, name: "eth0", up: true,
		addresses: []tcpip.ProtocolAddress{{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: guest}},
	}}
}

func bootRoutes() []tcpip.Route {
	routes := []tcpip.Route{{Destination: header.IPv4EmptySubnet, Gateway: gateway(), NIC: uplinkID}}
	for _, d := range bootDevices() {
		for _, a := range d.addresses {
			routes = append(routes, tcpip.Route{Destination: a.AddressWithPrefix.Subnet(), NIC: d.id})
		}
	}
	return routes
}

func gateway() tcpip.Address { return tcpip.AddrFrom4(link.GatewayIP.As4()) }

func ipProtocols() []tcpip.NetworkProtocolNumber {
	return []tcpip.NetworkProtocolNumber{ipv4.ProtocolNumber, ipv6.ProtocolNumber}
}

// recordDevices notes the devices and routes. No task may be running.
func (ns *namespace) recordDevices() {
	s := ns.stack.Stack
	infos := s.NICInfo()
	ns.devices, ns.routes = nil, nil
	for _, id := range slices.Sorted(maps.Keys(infos)) {
		info := infos[id]
		d := &device{
			id: id, bridge: info.Primary, kind: info.Kind, name: info.Name,
			mac: info.LinkAddress, mtu: info.MTU, up: info.Flags.Up, addresses: info.ProtocolAddresses,
		}
		if info.Flags.Loopback {
			d.kind = kindLoopback
		}
		for _, protocol := range ipProtocols() {
			if info.Forwarding[protocol] {
				d.forwarded = append(d.forwarded, protocol)
			}
			if enabled, _ := s.NICNetworkProtocolEnabled(id, protocol); !enabled {
				d.disabled = append(d.disabled, protocol)
			}
		}
		if nic, err := s.GetNICByID(id); err == nil && d.kind == kindVeth {
			d.end = endOf(nic.NetworkLinkEndpoint)
		}
		ns.devices = append(ns.devices, d)
	}
	for _, route := range s.GetRouteTable() {
		if route.RouteEntry = (tcpip.RouteEntry{}); infos[route.NIC].Kind != kindTun {
			ns.routes = append(ns.routes, route)
		}
	}
}

// build gives a stack that has none the recorded devices and routes.
func (ns *namespace) build() error {
	s := ns.stack.Stack
	var last tcpip.NICID
	for _, d := range ns.devices {
		if d.kind == kindTun {
			continue
		}
		if err := d.create(s, ns.network.uplink); err != nil {
			return err
		}
		last = d.id
	}
	for last > 0 && s.NextNICID() < last {
	}
	s.SetRouteTable(ns.routes)
	return ns.joinBridges(false)
}

// joinBridges adds either the taps or the other ports.
func (ns *namespace) joinBridges(taps bool) error {
	var errs []tcpip.Error
	for _, d := range ns.devices {
		if d.bridge != 0 && (d.kind == kindTun) == taps {
			errs = append(errs, ns.stack.Stack.SetNICCoordinator(d.id, d.bridge))
		}
	}
	return firstError(errs...)
}

func (d *device) create(s *stack.Stack, uplink stack.LinkEndpoint) error {
	var wire stack.LinkEndpoint
	options := stack.NICOptions{Kind: d.kind, Multicast: true, Disabled: true}
	switch d.kind {
	case kindLoopback:
		wire, options = ethernet.NewWithNetworkMTU(loopback.New()), stack.NICOptions{DeliverLinkPackets: true, Disabled: true}
	case kindUplink:
		wire, options = ethernet.New(uplink), stack.NICOptions{DeliverLinkPackets: true, Disabled: true}
	case kindBridge:
		wire = stack.NewBridgeEndpoint(d.mtu)
	case kindVeth:
		wire = d.end.create(d.mtu)
	default:
		return firstError(&tcpip.ErrUnknownDevice{})
	}
	wire.SetLinkAddress(d.mac)
	wire.SetMTU(d.mtu)
	// It is named afterwards because a rename, unlike this, accepts a name that is taken.
	errs := []tcpip.Error{s.CreateNICWithOptions(d.id, wire, options), s.SetNICName(d.id, d.name)}
	for _, protocol := range ipProtocols() {
		_, err := s.SetNICForwarding(d.id, protocol, slices.Contains(d.forwarded, protocol))
		errs = append(errs, err, s.SetNICNetworkProtocolEnabled(d.id, protocol, !slices.Contains(d.disabled, protocol)))
	}
	for _, address := range d.addresses {
		errs = append(errs, s.AddProtocolAddress(d.id, address, stack.AddressProperties{}))
	}
	if d.up {
		errs = append(errs, s.EnableNIC(d.id))
	}
	if d.kind == kindUplink {
		errs = append(errs, s.AddStaticNeighbor(d.id, ipv4.ProtocolNumber, gateway(), tcpip.LinkAddress(link.GatewayMAC)))
	}
	return firstError(errs...)
}
