package egress

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ThisHost is the machine that the process runs on.
func ThisHost() Host {
	return Host{
		Dial: new(net.Dialer).DialContext,
		Lookup: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Owns:    owns,
		Listens: listens,
	}
}

// owns asks the kernel each time, because addresses come and go with VPNs and
// containers.
func owns(addr netip.Addr) (bool, error) {
	assigned, err := net.InterfaceAddrs()
	if err != nil {
		return false, err
	}
	for _, a := range assigned {
		if network, ok := a.(*net.IPNet); ok && network.IP.Equal(addr.AsSlice()) {
			return true, nil
		}
	}

	// A route can make a whole range local, and knows each subnet's broadcast address.
	routes, err := netlink.RouteGet(addr.AsSlice())
	switch {
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EACCES), errors.Is(err, unix.EINVAL):
		return false, nil // no route, or one of type unreachable, prohibit or blackhole
	case errors.Is(err, unix.EOPNOTSUPP):
		return false, nil // a kernel without IPv6
	case err != nil:
		return false, err
	}
	for _, route := range routes {
		if route.Type == unix.RTN_LOCAL || route.Type == unix.RTN_BROADCAST || route.Type == unix.RTN_ANYCAST {
			return true, nil
		}
	}
	return false, nil
}

func listens(port uint16, loopback bool) (bool, error) {
	const listening = "0A"
	suffix := fmt.Sprintf(":%04X", port)
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		data, err := os.ReadFile(table)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		for line := range strings.Lines(string(data)) {
			if f := strings.Fields(line); len(f) > 3 && f[3] == listening && strings.HasSuffix(f[1], suffix) && (loopback || !isLoopback(f[1])) {
				return true, nil
			}
		}
	}
	return false, nil
}

// isLoopback reads ADDRESS:PORT of those tables, which print 32 bits at a time in the machine's order.
func isLoopback(field string) bool {
	digits, _, _ := strings.Cut(field, ":")
	words, _ := hex.DecodeString(digits)
	for i := 0; i+4 <= len(words); i += 4 {
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	return net.IP(words).IsLoopback()
}
