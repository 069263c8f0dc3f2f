package egress

import (
	"net/netip"
	"os"
	"slices"
	"strings"

	"sbx/internal/link"
)

// forbiddenAddr says what addr is, if it is something that no guest may reach
// on any host.
func forbiddenAddr(addr netip.Addr) string {
	in := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(p string) bool { return netip.MustParsePrefix(p).Contains(addr) })
	}
	switch {
	case !addr.IsValid() || addr.Zone() != "":
		return "not a routable address"
	case addr.IsLoopback() || in("0.0.0.0/8", "::/96"):
		return "the host itself"
	case addr.IsLinkLocalUnicast():
		return "a link-local address"
	case addr.IsMulticast() || in("255.255.255.255/32"):
		return "a multicast or broadcast address"
	case link.Subnet.Contains(addr):
		return "on the workspace's own link"
	// Those of Alibaba, Azure, Oracle, AWS and Google that are not link-local.
	case in("100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128"):
		return "a cloud metadata address"
	}
	return ""
}

// plain gives the IPv4 address that a mapped or NAT64 address stands for.
func plain(addr netip.Addr) netip.Addr {
	if netip.MustParsePrefix("64:ff9b::/96").Contains(addr) {
		bytes := addr.As16()
		return netip.AddrFrom4([4]byte(bytes[12:]))
	}
	return addr.Unmap()
}

// forbiddenName says what name is, if a proxy could take it for a forbidden
// address even though the host's resolver does not.
func forbiddenName(name string) string {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	labels := strings.Split(name, ".")
	last := labels[len(labels)-1]
	self, _ := os.Hostname()
	switch {
	case len(name) > 253 || slices.Contains(labels, "") || !only(name, "abcdefghijklmnopqrstuvwxyz0123456789-_."):
		return "not a host name"
	case only(last, "0123456789") || strings.HasPrefix(last, "0x") && only(last[2:], "0123456789abcdef"):
		return "an address in an ambiguous form" // 127.1, 2130706433, 0x7f.0.0.1
	case last == "localhost" || last == "localdomain" || strings.EqualFold(name, self),
		slices.Contains([]string{"ip6-localhost", "ip6-loopback", "localhost4", "localhost6", "_outbound", "host.docker.internal", "host.containers.internal"}, name):
		return "the host itself"
	case slices.Contains([]string{"metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal"}, name):
		return "a cloud metadata address"
	}
	return ""
}

func only(s, alphabet string) bool { return strings.Trim(s, alphabet) == "" }
