package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

const farProxy = "203.0.113.80"

// fakeGate opens no socket: it only notes what it was asked to dial.
func fakeGate(names map[string][]string) (*Gate, *[]string) {
	var dialled []string
	return New(Host{
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			dialled = append(dialled, address)
			return nil, syscall.ECONNREFUSED
		},
		Lookup: func(_ context.Context, name string) (addrs []netip.Addr, _ error) {
			for _, addr := range names[netpolicy.Fold(name)] {
				addrs = append(addrs, netip.MustParseAddr(addr))
			}
			return addrs, nil
		},
		Owns: func(addr netip.Addr) (bool, error) {
			if addr.String() == "192.0.2.99" {
				return false, errors.New("the kernel would not say")
			}
			return addr.String() == "10.0.0.5" || addr.String() == "2001:db8::5", nil
		},
		Listens: func(port uint16, loopback bool) (bool, error) { return port == 443 && loopback || port == 5432, nil },
	}, netpolicy.Policy{Mode: api.EgressOpen, MaxConnections: 1024}, func(api.AuditEvent) {}), &dialled
}

func isDenied(err error) bool {
	_, denied := errors.AsType[*DeniedError](err)
	return denied
}

func TestDenied(t *testing.T) {
	self, _ := os.Hostname()
	g, dialled := fakeGate(map[string][]string{"home.test": {"127.0.0.1"}, "mixed.test": {"203.0.113.1", "::ffff:10.0.0.5"}})
	for _, host := range []string{
		"127.0.0.1", "127.255.0.9", "0.0.0.0", "0.1.2.3", "::", "::1", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::7f00:1", "::ffff:127.0.0.1%lo",
		"10.0.0.5", "::ffff:10.0.0.5", "64:ff9b::a00:5", "2001:db8::5", "2001:db8::6%eth0", "192.0.2.99",
		"169.254.169.254", "::ffff:169.254.0.1", "fe80::1", "100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254",
		"224.0.0.251", "239.1.1.1", "ff02::1", "255.255.255.255", "198.19.255.1", "198.19.255.2", "198.19.255.7",
		"home.test", "mixed.test", "localhost", "LocalHost.", "app.localhost", self, "metadata.google.internal",
		"127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1.", "１２７.0.0.1", "a b", "a@b", "a..b", "a\r\nb", "",
	} {
		target := Target{"tcp", host, 80}
		if _, err := g.Dial(t.Context(), target); !isDenied(err) {
			t.Errorf("Dial %q: got %v", host, err)
		}
		if _, _, err := g.Entrust(t.Context(), target, farProxy); !isDenied(err) {
			t.Errorf("Entrust %q: got %v", host, err)
		}
	}
	if len(*dialled) > 0 {
		t.Errorf("dialled %v", *dialled)
	}
}

func TestAllowed(t *testing.T) {
	for host, want := range map[string]string{
		"203.0.113.1":        "[203.0.113.1:80]",
		"::ffff:203.0.113.1": "[203.0.113.1:80]",
		"10.0.0.6":           "[10.0.0.6:80]",
		"172.16.0.1":         "[172.16.0.1:80]",
		"192.168.1.1":        "[192.168.1.1:80]",
		"100.64.0.1":         "[100.64.0.1:80]",
		"198.19.255.8":       "[198.19.255.8:80]",
		"1e100.test":         "[10.1.1.1:80 [2001:db8::1]:80]",
		"unknown.test":       "[]",
	} {
		g, dialled := fakeGate(map[string][]string{"1e100.test": {"2001:db8::1", "10.1.1.1"}})
		if _, err := g.Dial(t.Context(), Target{"tcp", host, 80}); isDenied(err) || fmt.Sprint(*dialled) != want {
			t.Errorf("%s: dialled %v, want %s; %v", host, *dialled, want, err)
		}
	}
}

func TestProxyIsNotGivenANameThatCouldLeadHome(t *testing.T) {
	g, _ := fakeGate(map[string][]string{"known.test": {"203.0.113.1"}})
	// The host has a server on port 5432, and one on loopback alone on port 443.
	for _, c := range []struct {
		egress      api.Egress
		proxy, host string
		port        uint16
		want        string
	}{
		{proxy: farProxy, host: "known.test", port: 443, want: "known.test"},
		{proxy: farProxy, host: "unknown.test", port: 443, want: "unknown.test"},
		{proxy: farProxy, host: "known.test", port: 5432, want: "203.0.113.1"},
		{proxy: farProxy, host: "unknown.test", port: 5432},
		{proxy: "127.0.0.1", host: "unknown.test", port: 8443, want: "unknown.test"},
		{proxy: "127.0.0.1", host: "known.test", port: 443, want: "203.0.113.1"},
		{proxy: "10.0.0.5", host: "unknown.test", port: 443},
		{api.Egress{Allow: []string{"*.test"}}, "127.0.0.1", "unknown.test", 443, ""},
		{api.Egress{Allow: []string{"unknown.test"}}, "127.0.0.1", "unknown.test", 443, "unknown.test"},
		{api.Egress{HostPorts: []uint16{443}}, "127.0.0.1", "unknown.test", 443, "unknown.test"},
		{api.Egress{Mode: api.EgressPublic}, farProxy, "unknown.test", 443, ""},
		{api.Egress{Allow: []string{"known.test"}}, farProxy, "unknown.test", 443, ""},
	} {
		enforce(t, g, c.egress)
		if _, got, err := g.Entrust(t.Context(), Target{"tcp", c.host, c.port}, c.proxy); got.Host != c.want || isDenied(err) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got.Host, err)
		}
	}
}

func TestSilentResolverIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := fakeGate(nil)
		asked := 0
		g.host.Lookup = func(ctx context.Context, _ string) ([]netip.Addr, error) {
			asked++
			<-ctx.Done()
			return nil, ctx.Err()
		}
		for range 3 {
			if _, _, err := g.Entrust(t.Context(), Target{"tcp", "outside.test", 443}, farProxy); err != nil {
				t.Fatal(err)
			}
		}
		if asked != 1 {
			t.Errorf("asked %d times", asked)
		}
	})
}

// TestThisHost asks the kernel of a network namespace of its own, and sends nothing.
func TestThisHost(t *testing.T) {
	const inside = "SBX_TEST_IN_NAMESPACE"
	if os.Getenv(inside) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestThisHost$")
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if exit, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || exit.ExitCode() == 77) {
			t.Skipf("NOT TESTED: this host allows no network namespace: %v", err)
		} else if err != nil {
			t.Fatalf("%s", out)
		}
		return
	}

	must := func(err error) {
		t.Helper()
		if errors.Is(err, unix.EPERM) {
			os.Exit(77)
		} else if err != nil {
			t.Fatal(err)
		}
	}
	expect := func(want bool, addrs ...string) {
		t.Helper()
		for _, addr := range addrs {
			if got, err := ThisHost().Owns(netip.MustParseAddr(addr)); got != want || err != nil {
				t.Errorf("Owns(%s) = %v, %v", addr, got, err)
			}
		}
	}
	lo, err := netlink.LinkByName("lo")
	must(err)
	must(netlink.LinkSetUp(lo))
	expect(false, "192.0.2.1", "198.51.100.7", "2001:db8::1")

	late, _ := netlink.ParseAddr("192.0.2.1/32")
	must(netlink.AddrAdd(lo, late))
	_, anyIP, _ := net.ParseCIDR("198.51.100.0/24")
	must(netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Dst: anyIP, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}))
	expect(true, "192.0.2.1", "198.51.100.7")
	expect(false, "192.0.2.2")

	listener, err := net.Listen("tcp", ":5432")
	must(err)
	defer listener.Close()
	private, err := net.Listen("tcp", "127.0.0.1:5434")
	must(err)
	defer private.Close()
	if found, err := ThisHost().Listens(5434, true); !found {
		t.Errorf("a server on loopback was not found: %v", err)
	}
	for port, want := range map[uint16]bool{5432: true, 5433: false, 5434: false} {
		if got, err := ThisHost().Listens(port, false); got != want || err != nil {
			t.Errorf("Listens(%d) = %v, %v", port, got, err)
		}
	}
}
