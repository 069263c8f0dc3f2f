package boot

import (
	"errors"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
)

func configureNetwork() error {
	if err := await("/proc/sys/net/ipv4/conf/eth0"); err != nil {
		return err
	}
	// The link carries no IPv6, and soliciting routers would wake the guest.
	sysctl("net/ipv6/conf/eth0/disable_ipv6", "1")

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("configure the network: %w", err)
	}
	defer unix.Close(socket)
	set := func(device string, request uint, fill func(*unix.Ifreq) error) error {
		ifreq, err := unix.NewIfreq(device)
		if err != nil {
			return err
		}
		if err := fill(ifreq); err != nil {
			return err
		}
		return unix.IoctlIfreq(socket, request, ifreq)
	}
	up := func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP | unix.IFF_MULTICAST); return nil }
	err = errors.Join(
		set("lo", unix.SIOCSIFFLAGS, up),
		set("eth0", unix.SIOCSIFMTU, func(r *unix.Ifreq) error { r.SetUint32(link.MTU); return nil }),
		set("eth0", unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(link.GuestIP.AsSlice()) }),
		set("eth0", unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr(net.CIDRMask(link.Subnet.Bits(), 32)) }),
		set("eth0", unix.SIOCSIFFLAGS, up),
		addDefaultRoute(socket),
	)
	if err != nil {
		return fmt.Errorf("configure the network: %w", err)
	}
	return nil
}

func addDefaultRoute(socket int) error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // struct rtentry
		_                          uint64
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [62]byte
	}{
		destination: anywhere,
		gateway:     unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: link.GatewayIP.As4()},
		mask:        anywhere,
		flags:       unix.RTF_UP | unix.RTF_GATEWAY,
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}
