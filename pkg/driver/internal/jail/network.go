package jail

import (
	"errors"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
)

// A tap has one owner, so the program and the supervisor get one each, joined
// by a bridge. A packet socket on the program's tap would need no bridge, but
// with no privilege its buffer holds only six full frames.
const (
	hostTap = "host"
	bridge  = "wire"
)

// makeNetwork gives the supervisor's tap. No device gets an address.
func makeNetwork() (int, *setupError) {
	// Otherwise the namespace talks to the guest. The file is absent without IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)

	guest, err := makeTap(Tap)
	if err != nil {
		return 0, &setupError{stepTap, err}
	}
	// Closed before it is brought up: the kernel then acts at once on the
	// carrier that the program brings, where it could otherwise take a second.
	unix.Close(guest)
	host, err := makeTap(hostTap)
	if err != nil {
		return 0, &setupError{stepTap, err}
	}
	if err := makeBridge(Tap, hostTap); err != nil {
		return 0, &setupError{stepBridge, err}
	}
	return host, nil
}

// makeTap makes a tap that lasts as long as the namespace, and that the user
// may attach to with no capability.
func makeTap(name string) (int, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: "/dev/net/tun", Err: err}
	}
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return 0, err
	}
	return fd, errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, 0), unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

func makeBridge(ports ...string) error {
	// A bridge that neither learns nor snoops is a wire: it says nothing of its
	// own, and a guest cannot fill the host's memory with made-up addresses.
	wire := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), AgeingTime: new(uint32(0)), MulticastSnooping: new(false)}
	wire.Name = bridge
	if err := netlink.LinkAdd(wire); err != nil {
		return err
	}
	for _, name := range ports {
		port, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		if err := errors.Join(netlink.LinkSetMTU(port, link.MTU), netlink.LinkSetMaster(port, wire), netlink.LinkSetUp(port)); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(wire)
}

// A tapLink is the supervisor's tap.
type tapLink struct{ *os.File }

// Write drops a frame for which the kernel has no memory, as a wire may.
func (l tapLink) Write(frame []byte) (int, error) {
	n, err := l.File.Write(frame)
	if errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOBUFS) {
		return len(frame), nil
	}
	return n, err
}
