package dns

import (
	"context"
	"errors"
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"sbx/internal/state/netpolicy"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/egress"
)

const seed = "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x03app\x04test\x00\x00\x01\x00\x01"

func offline(t testing.TB) *Server {
	policy, err := netpolicy.Parse(api.Egress{Deny: []string{"*.denied.test"}})
	if err != nil {
		t.Fatal(err)
	}
	return New(hostnet.Host{Root: t.TempDir()}, egress.New(egress.Host{}, policy, func(api.AuditEvent) {}), func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("offline")
	})
}

func TestQueryLimit(t *testing.T) {
	s := offline(t)
	var waiting []func()
	replies := 0
	ask := func() {
		s.answer(t.Context(), []byte(seed), false, func(f func()) { waiting = append(waiting, f) }, func([]byte) { replies++ })
	}
	for range maxQueries + 1 {
		ask()
	}
	if len(waiting) != maxQueries || replies != 1 {
		t.Fatalf("%d queries wait and %d were turned away", len(waiting), replies)
	}
	waiting[0]()
	if ask(); len(waiting) != maxQueries+1 {
		t.Error("a finished query did not make room")
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(seed))
	f.Add([]byte(seed[:11] + "\x01" + seed[12:] + "\x00\x00\x29\x10\x00\x00\x00\x80\x00\x00\x00")) // with EDNS
	f.Add([]byte(seed[:12] + "\xc0\x0c\x00\x01\x00\x01"))                                          // a name that points at itself
	f.Add([]byte(seed[:12] + "\x011\x012\x07in-addr\x04arpa\x00\x00\x0c\x00\x01"))
	s := offline(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		s.answer(t.Context(), message, false, func(f func()) { f() }, func(reply []byte) {
			var m dnsmessage.Message
			if err := m.Unpack(reply); err != nil || !m.Response || string(reply[:2]) != string(message[:2]) || len(reply) > plainSize {
				t.Errorf("the reply %q does not fit: %v", reply, err)
			}
		})
	})
}
