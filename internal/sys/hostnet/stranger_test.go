package hostnet

import (
	"net"
	"net/netip"
	"strings"
	"testing"
)

// The resolver is a fake, and nothing is dialled.
func TestLocateRefusesTheHost(t *testing.T) {
	own := []net.Addr{&net.IPNet{IP: net.IPv4(10, 1, 2, 3), Mask: net.CIDRMask(8, 32)}}
	for _, c := range []struct {
		host, addr string
		allowed    bool
	}{
		{"forge.test", "203.0.113.7", true}, {"forge.test", "10.9.9.9", true}, {"2001:db8::1", "2001:db8::1", true},
		{"forge.test", "127.0.0.2", false}, {"forge.test", "::1", false}, {"forge.test", "::ffff:127.0.0.1", false},
		{"forge.test", "10.1.2.3", false}, {"forge.test", "0.0.0.0", false}, {"forge.test", "169.254.169.254", false},
		{"forge.test", "fd00:ec2::254", false}, {"forge.test", "fe80::1", false},
		{"0x7f.1", "203.0.113.7", false}, {"2130706433", "203.0.113.7", false}, {"a.LOCALHOST.", "203.0.113.7", false},
	} {
		_, err := locate(c.host, own, func() ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("203.0.113.8"), netip.MustParseAddr(c.addr)}, nil
		})
		if c.allowed != (err == nil) {
			t.Errorf("%s at %s gives %v", c.host, c.addr, err)
		}
	}
}

func TestAStrangersDialerRefusesTheHost(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, stranger := range []bool{false, true} {
		_, dial := Proxies{}.Reach(ForStranger(t.Context(), stranger), net.Dialer{})
		conn, err := dial(t.Context(), "tcp", listener.Addr().String())
		if err == nil {
			conn.Close()
		}
		if (err != nil) != stranger || err != nil && !strings.Contains(err.Error(), Forbidden) {
			t.Errorf("stranger %t: got %v", stranger, err)
		}
	}
}
