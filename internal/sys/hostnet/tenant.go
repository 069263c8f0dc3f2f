package hostnet

import (
	"net/netip"

	"sbx/internal/base/problem"
)

// RefuseTenant words a refusal by [Locate] in a tenant's daemon.
func RefuseTenant(what string) error {
	return problem.New(problem.Forbidden, "%.200s is the host itself or has a private address, and nothing is fetched from there for a tenant", what).
		Next("ask the operator to name it in the setting tenant-sources")
}

// isInternal holds for the private ranges, and for the one that carriers and clusters share.
func isInternal(addr netip.Addr) bool {
	return addr.IsPrivate() || addr.Is4() && addr.As4()[0] == 100 && addr.As4()[1]&0xc0 == 64
}
