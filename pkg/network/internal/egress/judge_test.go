package egress

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/sniff"
)

func enforce(t *testing.T, g *Gate, egress api.Egress) {
	t.Helper()
	policy, err := netpolicy.Parse(egress)
	if err != nil {
		t.Fatal(err)
	}
	g.SetPolicy(t.Context(), policy)
}

// zone has two sites at one address, as on a CDN.
func zone() map[string][]string {
	return map[string][]string{
		"good.test": {"203.0.113.1"}, "bad.test": {"203.0.113.1"}, "a.good.test": {"203.0.113.2"}, "other.test": {"203.0.113.3"},
		"inner.test": {"10.1.1.1"}, "meta.good.test": {"169.254.169.254"}, "home.good.test": {"10.0.0.5"},
	}
}

// try plays a guest's steps: ?NAME looks a name up, tcp=HOST:PORT and udp=HOST:PORT
// dial, and tls=NAME, http=NAME, ssh, other and garbled are what it then says.
func try(t *testing.T, g *Gate, steps string) (v *Flow, err error) {
	protocols := map[string]sniff.Protocol{"tls": sniff.TLS, "http": sniff.HTTP, "ssh": sniff.SSH, "other": sniff.Other, "garbled": sniff.Garbled}
	for step := range strings.FieldsSeq(steps) {
		verb, arg, _ := strings.Cut(step, "=")
		switch name, lookup := strings.CutPrefix(step, "?"); {
		case lookup && !g.MayResolve(name, true):
			return nil, &DeniedError{}
		case lookup:
			g.Learn(name, netip.MustParseAddr(zone()[name][0]))
		case verb == "tcp" || verb == "udp":
			at := strings.LastIndexByte(arg, ':')
			port, _ := strconv.Atoi(arg[at+1:])
			v, err = g.admit(t.Context(), Target{verb, arg[:at], uint16(port)}, false)
		default:
			err = v.Check(t.Context(), sniff.Claim{Protocol: protocols[verb], Name: arg})
		}
		if err != nil {
			return nil, err
		}
	}
	return v, nil
}

func TestPolicies(t *testing.T) {
	for name, c := range map[string]struct {
		egress          api.Egress
		allowed, denied []string
	}{
		"none": {
			api.Egress{Mode: api.EgressNone, Allow: []string{"good.test"}, HostPorts: []uint16{5432}},
			[]string{"tcp=198.19.255.3:5432 other", "tcp=Host.sbx.internal.:5432"},
			[]string{"?good.test", "tcp=good.test:443", "tcp=203.0.113.1:443", "udp=203.0.113.1:53", "tcp=198.19.255.3:5433", "udp=198.19.255.3:5432", "tcp=127.0.0.1:5432"},
		},
		"public": {
			api.Egress{Mode: api.EgressPublic},
			[]string{"tcp=good.test:443", "udp=203.0.113.1:443", "tcp=2001:db8::1:80", "tcp=203.0.113.1:80 garbled"},
			[]string{
				"tcp=10.1.1.1:80", "tcp=172.16.0.1:80", "udp=192.168.1.1:53", "tcp=100.64.0.1:80", "tcp=198.18.0.1:80", "tcp=fd00::1:80", "tcp=::ffff:10.1.1.1:80",
				"tcp=64:ff9b::a01:101:80", "tcp=2002:a01:101::1:80", "tcp=inner.test:80", "?inner.test tcp=10.1.1.1:80",
			},
		},
		"names": {
			api.Egress{Allow: []string{"good.test", "*.good.test:443", "inner.test:5000"}},
			[]string{
				"?good.test tcp=203.0.113.1:443 tls=good.test", "?good.test tcp=203.0.113.1:80 http=good.test http=good.test", "tcp=203.0.113.1:443 tls=good.test",
				"?good.test tcp=203.0.113.1:5432 other", "?good.test tcp=203.0.113.1:443 ssh", "?good.test tcp=203.0.113.1:6379 tls", "?good.test udp=203.0.113.1:123",
				"?a.good.test tcp=203.0.113.2:443 tls=a.good.test", "tcp=GOOD.test.:443 tls=good.test", "tcp=inner.test:5000",
			},
			[]string{
				"?bad.test", "?notgood.test", "?good.test.bad.test", "tcp=bad.test:443", "tcp=203.0.113.3:443", "udp=203.0.113.3:53", "tcp=inner.test:5001",
				"?good.test tcp=203.0.113.1:443 tls=bad.test", "?good.test tcp=203.0.113.1:8080 http=good.test http=bad.test", "tcp=good.test:443 tls=bad.test",
				"?good.test tcp=203.0.113.1:443 tls=a.good.test", "?good.test tcp=203.0.113.1:443 tls", "?good.test tcp=203.0.113.1:8080 http",
				"?good.test tcp=203.0.113.1:80 other", "?good.test tcp=203.0.113.1:8443 garbled", "?good.test udp=203.0.113.1:443",
				"?a.good.test tcp=203.0.113.2:80", "tcp=meta.good.test:443", "?meta.good.test tcp=169.254.169.254:443", "?home.good.test tcp=10.0.0.5:443",
			},
		},
		"addresses": {
			api.Egress{Allow: []string{"203.0.113.0/30:443", "10.0.0.0/8", "169.254.0.0/16"}, Deny: []string{"10.9.0.0/16", "10.1.1.1:22"}},
			[]string{"tcp=203.0.113.1:443 tls=bad.test", "udp=203.0.113.1:443", "tcp=10.1.1.1:80 http", "tcp=::ffff:10.1.1.1:80"},
			[]string{"?good.test", "tcp=203.0.113.1:80", "tcp=203.0.113.4:443", "tcp=10.9.1.1:80", "tcp=10.1.1.1:22", "tcp=10.0.0.5:80", "tcp=169.254.169.254:80"},
		},
		"deny": {
			api.Egress{Deny: []string{"bad.test", "*.good.test", "host.sbx.internal:81"}, HostPorts: []uint16{80, 81}},
			[]string{"?good.test tcp=203.0.113.1:443 tls=good.test", "tcp=203.0.113.3:22 other", "udp=203.0.113.3:53", "tcp=host.sbx.internal:80"},
			[]string{
				"?bad.test", "?a.good.test", "tcp=bad.test:443", "tcp=203.0.113.1:443", "udp=203.0.113.1:53", "tcp=203.0.113.2:443 tls=a.good.test", "udp=203.0.113.2:443",
				"?good.test tcp=203.0.113.1:443 tls=bad.test", "?good.test tcp=203.0.113.1:443 tls", "?good.test tcp=203.0.113.1:443 tls=other.test",
				"tcp=203.0.113.3:80 garbled", "tcp=host.sbx.internal:81",
			},
		},
		"deny wins": {
			api.Egress{Allow: []string{"good.test", "other.test"}, Deny: []string{"good.test:80", "203.0.113.3"}},
			[]string{"tcp=good.test:443"},
			[]string{"tcp=good.test:80", "?good.test tcp=203.0.113.1:80", "tcp=other.test:443", "?other.test tcp=203.0.113.3:443"},
		},
	} {
		for _, steps := range slices.Concat(c.allowed, c.denied) {
			g, _ := fakeGate(zone())
			enforce(t, g, c.egress)
			if _, err := try(t, g, steps); (err == nil) != slices.Contains(c.allowed, steps) || err != nil && !isDenied(err) {
				t.Errorf("%s: %s: got %v", name, steps, err)
			}
		}
	}
}

func TestGuestsWordsAreNotLookedUpUnlessAllowed(t *testing.T) {
	g, _ := fakeGate(zone())
	lookup := g.host.Lookup
	g.host.Lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
		if name != "good.test" {
			t.Errorf("looked up %s", name)
		}
		return lookup(ctx, name)
	}
	enforce(t, g, api.Egress{Allow: []string{"good.test"}})
	for _, steps := range []string{"tcp=data.bad.test:443", "tcp=good.test:443 tls=data.bad.test", "tcp=203.0.113.1:80 http=data.bad.test"} {
		if _, err := try(t, g, steps); !isDenied(err) {
			t.Errorf("%s: got %v", steps, err)
		}
	}
	if _, _, err := g.Entrust(t.Context(), Target{"tcp", "data.bad.test", 443}, farProxy); !isDenied(err) {
		t.Errorf("through a proxy: got %v", err)
	}
}

func TestChangeEndsOnlyWhatItForbids(t *testing.T) {
	g, _ := fakeGate(zone())
	var ended []string
	for _, steps := range []string{"?good.test tcp=203.0.113.1:443 tls=good.test", "tcp=203.0.113.1:443 tls=bad.test"} {
		v, err := try(t, g, steps)
		if err != nil {
			t.Fatal(err)
		}
		v.OnDeny(func() { ended = append(ended, steps) })
	}
	enforce(t, g, api.Egress{Allow: []string{"good.test"}})
	if len(ended) != 1 || !strings.HasSuffix(ended[0], "bad.test") || len(g.flows) != 1 {
		t.Errorf("ended %q, and %d are left", ended, len(g.flows))
	}
}
