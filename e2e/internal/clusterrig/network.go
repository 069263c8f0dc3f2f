package clusterrig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A network is a bridge in the tests' namespace, with a namespace behind it for each pod.
type network struct {
	bridge netlink.Link
	given  int
}

// A port is an address on the network.
type port struct {
	ip net.IP
	// namespace is nil for the tests' own.
	namespace *os.File
	link      string
}

func newNetwork() (*network, *port, error) {
	n := &network{bridge: &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}}
	// A bridge without an address of its own takes another with each new link.
	n.bridge.Attrs().Name, n.bridge.Attrs().HardwareAddr = "pods", net.HardwareAddr{2, 0, 0, 0, 0, 1}
	if err := netlink.LinkAdd(n.bridge); err != nil {
		return nil, nil, fmt.Errorf("make a bridge: %w", err)
	}
	own := &port{ip: n.next(), link: "pods"}
	return n, own, own.raise()
}

// next gives addresses from the range that is set aside for benchmarks.
func (n *network) next() net.IP {
	n.given++
	return net.IPv4(198, 18, byte(n.given>>8), byte(n.given))
}

// alias gives the tests' namespace another address.
func (n *network) alias() (net.IP, error) {
	ip := n.next()
	return ip, netlink.AddrAdd(n.bridge, &netlink.Addr{IPNet: netlink.NewIPNet(ip)})
}

func (n *network) attach() (*port, error) {
	p := &port{ip: n.next(), link: "eth0"}
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			p.namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: p.link, PeerNamespace: netlink.NsFd(p.namespace.Fd())}
	veth.Name, veth.MasterIndex, veth.Flags = fmt.Sprint("pod", n.given), n.bridge.Attrs().Index, net.FlagUp
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, err
	}
	return p, p.raise()
}

func (p *port) raise() error {
	return p.enter(func() error {
		loopback, noLoopback := netlink.LinkByName("lo")
		link, err := netlink.LinkByName(p.link)
		if err := errors.Join(noLoopback, err); err != nil {
			return err
		}
		address := &netlink.Addr{IPNet: &net.IPNet{IP: p.ip, Mask: net.CIDRMask(16, 32)}}
		return errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(link, address), netlink.LinkSetUp(link))
	})
}

// enter runs job in the port's namespace, which processes that it starts inherit.
func (p *port) enter(job func() error) error {
	if p.namespace == nil {
		return job()
	}
	return onOwnThread(func() error {
		if err := unix.Setns(int(p.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return job()
	})
}

func onOwnThread(job func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the job
		done <- job()
	}()
	return <-done
}

// The main thread cannot end, and /proc/self shows its namespaces, so no job may get it.
func init() { runtime.LockOSThread() }

// drop has what p sends to another port vanish, or arrive again. Frames for a hardware
// address that nobody has are lost with no error, as in a real partition.
func (p *port) drop(to *port, dropped bool) error {
	return p.enter(func() error {
		link, err := netlink.LinkByName(p.link)
		if err != nil {
			return err
		}
		nobody := &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: to.ip, State: netlink.NUD_PERMANENT, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 2}}
		if dropped {
			return netlink.NeighSet(nobody)
		}
		return netlink.NeighDel(nobody)
	})
}
