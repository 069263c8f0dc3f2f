package egress

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	"sbx/internal/base/link"
	"sbx/internal/state/netpolicy"
)

// forbiddenAddr says what addr is, if it is something that no guest may reach
// on any host.
func forbiddenAddr(addr netip.Addr) string {
	switch {
	case !addr.IsValid() || addr.Zone() != "":
		return "not a routable address"
	case addr.IsLoopback() || in(addr, "0.0.0.0/8", "::/96"):
		return theHost
	case addr.IsLinkLocalUnicast():
		return "a link-local address"
	case addr.IsMulticast() || in(addr, "255.255.255.255/32"):
		return "a multicast or broadcast address"
	case link.Subnet.Contains(addr):
		return "on the workspace's own link"
	// Those of Alibaba, Azure, Oracle, AWS and Google that are not link-local.
	case in(addr, "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128"):
		return "a cloud metadata address"
	}
	return ""
}

// public reports whether an address that is not forbidden lies outside every
// private network. The ranges for documentation lead nowhere, and count as public.
func public(addr netip.Addr) bool {
	if addr.Is6() {
		// Teredo and 6to4 hold an IPv4 address of any kind.
		return in(addr, "2000::/3") && !in(addr, "2001::/32", "2002::/16")
	}
	return !addr.IsPrivate() && !in(addr, "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4")
}

func in(addr netip.Addr, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return netip.MustParsePrefix(p).Contains(addr) })
}

// plain gives the IPv4 address that a mapped or NAT64 address stands for.
func plain(addr netip.Addr) netip.Addr {
	if netip.MustParsePrefix("64:ff9b::/96").Contains(addr) {
		bytes := addr.As16()
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return addr.Unmap()
}

// forbiddenName says what a folded name is, if a proxy could take it for a forbidden
// address even though the host's resolver does not.
func forbiddenName(name string) string {
	last := name[strings.LastIndexByte(name, '.')+1:]
	self, _ := os.Hostname()
	switch {
	case !netpolicy.IsName(name):
		return "not a host name"
	case netpolicy.IsNumeric(name):
		return "an address in an ambiguous form"
	case last == "localhost" || last == "localdomain" || strings.EqualFold(name, self),
		slices.Contains([]string{"ip6-localhost", "ip6-loopback", "localhost4", "localhost6", "_outbound", "host.docker.internal", "host.containers.internal"}, name):
		return theHost
	case slices.Contains([]string{"metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal"}, name):
		return "a cloud metadata address"
	}
	return ""
}
