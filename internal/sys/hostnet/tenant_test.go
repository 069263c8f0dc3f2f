package hostnet

import (
	"net/netip"
	"testing"

	"sbx/internal/base/tenancy"
)

func TestATenantIsKeptFromPrivateAddressesUnlessTheyAreOpened(t *testing.T) {
	t.Setenv(tenancy.SourcesVariable, "Git.Corp.Example, registry.corp.example")
	for _, c := range []struct {
		tenant, host, address string
		reached               bool
	}{
		{"", "wiki.corp.example", "10.1.2.3", true},
		{"", "git.corp.example", "127.0.0.1", false},
		{"web", "wiki.corp.example", "10.1.2.3", false},
		{"web", "wiki.corp.example", "::ffff:192.168.0.1", false},
		{"web", "wiki.corp.example", "100.64.0.1", false},
		{"web", "wiki.corp.example", "fd12::1", false},
		{"web", "git.corp.example.other.example", "10.1.2.3", false},
		{"web", "git.corp.example", "10.1.2.3", true},
		{"web", "forge.example", "203.0.113.7", true},
	} {
		t.Setenv(tenancy.Variable, c.tenant)
		_, err := locate(c.host, nil, func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(c.address)}, nil })
		if (err == nil) != c.reached {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
