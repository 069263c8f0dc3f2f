package netpolicy

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]string{
		" Example.COM. ": "example.com", "*.example.com:443": "*.example.com:443", "bücher.test": "xn--bcher-kva.test", "db_1": "db_1",
		"192.0.2.7:22": "192.0.2.7:22", "10.1.2.3/8": "10.0.0.0/8", "10.0.0.0/8:53": "10.0.0.0/8:53", "192.0.2.7/32": "192.0.2.7", "::ffff:10.0.0.0/104": "10.0.0.0/8",
		"2001:db8::1": "2001:db8::1", "[2001:db8::1]": "2001:db8::1", "[2001:db8::/32]:443": "[2001:db8::/32]:443",
		"": "", "*": "", "*.": "", "a.*.test": "", "*example.com": "", ".example.com": "", "a b": "", "a.test:0": "", "a.test:65536": "", "a.test:": "", "a.test/path": "",
		"https://me:hunter2@a.test": "", "10.0.0.0/33": "", "10.0.0": "", "300.1.1.1": "", "fe80::1%eth0": "", "*.10.0.0.1": "",
	} {
		r, err := ParseRule(text)
		if r.String() != want || (want == "") != problem.Is(err, problem.Invalid) || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %q, %v; want %q", text, r, err, want)
		}
	}
}

func TestRuleKeepsItsMeaningWhenStored(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, err := ParseRule(rapid.StringMatching(`((\*\.)?[a-cAé.]{1,6}|(\d\.){3}\d(/\d\d?)?|\[?(::ffff:0|1::)[:0-9a]{0,4}(/\d{1,3})?\]?)(:\d{1,5})?`).Draw(t, "text"))
		if again, againErr := ParseRule(r.String()); err == nil && (again != r || againErr != nil) {
			t.Fatalf("%#v came back as %#v: %v", r, again, againErr)
		}
	})
}

func TestChange(t *testing.T) {
	from := api.Egress{Allow: []string{"a.test"}, Deny: []string{"b.test"}, HostPorts: []uint16{80}, BandwidthBytes: 2048}
	for want, change := range map[string]api.EgressChange{
		"egress allow; allow a.test,c.test; deny b.test; host-port 80; bandwidth 2K": {Egress: api.Egress{Allow: []string{"A.test", "c.test"}}},
		"egress none; deny b.test; host-port 80":                                     {Egress: api.Egress{Mode: api.EgressNone}, LiftBandwidth: true},
		// With its last entry gone, an allowlist must not turn into open.
		"egress allow; bandwidth 2K":        {Remove: []string{"a.test", "b.test", "host.sbx.internal:80"}},
		"the policy has no entry c.test":    {Remove: []string{"c.test"}},
		"--allow contradicts --egress open": {Egress: api.Egress{Mode: api.EgressOpen, Allow: []string{"c.test"}}},
	} {
		p, err := Change(from, change)
		got := p.String()
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
