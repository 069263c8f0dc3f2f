package container

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
)

const bridgeName = "sbx0"

// MakeBridge has the guest route for its services. The host's end of the link takes their
// addresses as they are, so there is no NAT, and nothing is asked of the guest's firewall.
func MakeBridge() error {
	bridge := &netlink.Bridge{LinkAttrs: attributes(bridgeName, link.ServicesRouter)}
	if err := netlink.LinkAdd(bridge); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("make the bridge %s: %w", bridgeName, err)
	}
	if err := configure(bridgeName, link.ServicesRouter); err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644)
}

// attributes derive the hardware address from the IP address. A bridge would otherwise change its own as ports come.
func attributes(name string, address netip.Addr) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, link.MTU, append(net.HardwareAddr{0x02, 0x73}, address.AsSlice()...)
	return attrs
}

// configure brings a device up, with the address if there is one.
func configure(name string, address netip.Addr) error {
	device, err := netlink.LinkByName(name)
	if err == nil && address.IsValid() {
		err = netlink.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(link.Services.Bits(), 32)}})
	}
	if err == nil || errors.Is(err, unix.EEXIST) {
		err = netlink.LinkSetUp(device)
	}
	if err != nil {
		return fmt.Errorf("configure %s: %w", name, err)
	}
	return nil
}

// A Network is a network namespace. A nil one is the guest's own.
type Network struct{ namespace *os.File }

// NewNetwork makes one that has address on the bridge, or only loopback if address is the zero value.
func NewNetwork(address netip.Addr) (*Network, error) {
	n := new(Network)
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		if n.namespace, err = os.Open(fmt.Sprintf("/proc/self/task/%d/ns/net", unix.Gettid())); err != nil {
			return err
		}
		// As in Docker, a server need not be root to have port 80. gVisor has neither the rule nor the setting.
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0o644)
		return configure("lo", netip.Addr{})
	})
	if err == nil && address.IsValid() {
		err = n.attach(address)
	}
	if err != nil {
		n.namespace.Close()
		return nil, err
	}
	return n, nil
}

func (n *Network) attach(address netip.Addr) error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return fmt.Errorf("find the bridge %s: %w", bridgeName, err)
	}
	inner := attributes("eth0", address)
	pair := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: inner.Name, PeerHardwareAddr: inner.HardwareAddr, PeerNamespace: netlink.NsFd(n.namespace.Fd())}
	pair.Name, pair.MTU = fmt.Sprintf("%s-%d", bridgeName, address.As4()[3]), inner.MTU
	if err := netlink.LinkAdd(pair); err != nil {
		return fmt.Errorf("make the veth pair %s: %w", pair.Name, err)
	}
	if err := errors.Join(netlink.LinkSetMaster(pair, bridge), netlink.LinkSetUp(pair)); err != nil {
		return fmt.Errorf("put %s on the bridge: %w", pair.Name, err)
	}
	return n.Enter(func() error {
		if err := configure(inner.Name, address); err != nil {
			return err
		}
		device, err := netlink.LinkByName(inner.Name)
		if err == nil {
			err = netlink.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: link.ServicesRouter.AsSlice()})
		}
		if err != nil {
			return fmt.Errorf("add the default route: %w", err)
		}
		return nil
	})
}

// Enter runs work in the namespace, on the terms of [Enter].
func (n *Network) Enter(work func() error) error {
	if n == nil {
		return work()
	}
	return within([]*os.File{n.namespace}, work)
}
