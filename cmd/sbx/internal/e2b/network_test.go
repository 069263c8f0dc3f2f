package e2b

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

func TestAllowWinsOverDeny(t *testing.T) {
	// Few addresses, so that the ranges often overlap.
	address := rapid.Custom(func(t *rapid.T) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, rapid.Byte().Draw(t, "last")}) })
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return netip.PrefixFrom(address.Draw(t, "start"), rapid.SampledFrom([]int{0, 8, 24, 25, 27, 30, 32}).Draw(t, "bits")).String()
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		o, internet, addr := outbound{AllowOut: ranges.Draw(t, "allow"), DenyOut: ranges.Draw(t, "deny")}, rapid.Bool().Draw(t, "internet"), address.Draw(t, "address")
		e, err := egressOf(o, internet, "")
		if err != nil {
			t.Fatal(err)
		}
		p, err := netpolicy.Parse(e)
		if err != nil {
			t.Fatal(err)
		}
		covers := func(text string) bool { return netip.MustParsePrefix(text).Contains(addr) }
		want := slices.ContainsFunc(o.AllowOut, covers) || internet && !slices.ContainsFunc(o.DenyOut, covers)
		if got := !p.Deny.HasAddr(addr, 80) && (p.Mode == api.EgressOpen || p.Mode == api.EgressAllow && p.Allow.HasAddr(addr, 80)); got != want {
			t.Fatalf("%s is open: %v, under %s", addr, got, p)
		}
	})
}

func TestRulesOpenNoMoreThanTheHostsMode(t *testing.T) {
	private := outbound{AllowOut: []string{"10.1.0.0/16"}, DenyOut: []string{"0.0.0.0/0"}}
	for _, c := range []struct {
		rules outbound
		most  api.EgressMode
		want  string
	}{
		{outbound{}, api.EgressPublic, "{public [] []"},
		{private, api.EgressPublic, "{allow [10.1.0.0/16] [10.0.0.0/8 "},
		{private, api.EgressNone, "{none [] []"},
		{outbound{AllowOut: []string{"example.com"}}, "", "limits nothing"},
	} {
		if got := fmt.Sprint(egressOf(c.rules, true, c.most)); !strings.Contains(got, c.want) {
			t.Errorf("%v under %q: got %s, want %s", c.rules, c.most, got, c.want)
		}
	}
}
