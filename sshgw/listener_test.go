package sshgw

import (
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/binary"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"pgregory.net/rapid"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func authorized(t *testing.T, key any) string {
	public, err := ssh.NewPublicKey(key)
	must(t, err)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

func TestGrants(t *testing.T) {
	home := layout.Home(t.TempDir())
	g, good := NewGrants(home), authorized(t, make(ed25519.PublicKey, ed25519.PublicKeySize))
	for text, cause := range map[string]string{
		"# none\n":                   "no key",
		good + "\nssh-ed25519 AAAA":  "line 2",
		`from="10.0.0.1" ` + good:    "options",
		"---- BEGIN SSH2 PUBLIC KEY": "format",
		authorized(t, &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 1023, 1), E: 65537}): "2048",
	} {
		if _, err := g.Add(api.KeyRequest{PublicKeys: text}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v, want %q", text, err, cause)
		}
	}
	for _, workspaces := range [][]string{nil, {"web", "api", "web"}} {
		_, err := g.Add(api.KeyRequest{PublicKeys: "# mine\r\n\r\n" + good + " my laptop\r\n", Workspaces: workspaces})
		must(t, err)
	}
	keys, err := NewGrants(home).List()
	if err != nil || len(keys) != 1 || keys[0].Name != "my laptop" || !slices.Equal(keys[0].Workspaces, []string{"api", "web"}) {
		t.Fatalf("%+v, %v", keys, err)
	}

	must(t, os.WriteFile(home.SSHGrants(), []byte("{"), 0o600))
	g = NewGrants(home)
	_, err = g.Add(api.KeyRequest{PublicKeys: good})
	if _, found, _ := g.find(keys[0].Fingerprint); found || err == nil {
		t.Errorf("with a damaged file, found is %v and adding gives %v", found, err)
	}
}

// A caller is a connection that only has an address.
type caller struct {
	net.Conn
	address string
	closed  bool
}

func (c *caller) Close() error { c.closed = true; return nil }

func (c *caller) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(c.address), 1))
}

func TestTheLobby(t *testing.T) {
	var l lobby
	now, user := time.Now(), &caller{address: "192.0.2.1"}
	l.enter(user, now)
	var crowd []*caller
	for i := range 2 * maxWaiting {
		crowd = append(crowd, &caller{address: fmt.Sprintf("2001:db8::%x", i)})
		l.enter(crowd[i], now)
	}
	if user.closed || !crowd[0].closed || crowd[len(crowd)-1].closed || len(l.waiting) != maxWaiting {
		t.Errorf("the user was dropped: %v; %d wait", user.closed, len(l.waiting))
	}
	for _, c := range crowd[:freeFailures+5] {
		l.fail(c, now)
	}
	got := []time.Duration{l.enter(user, now), l.enter(crowd[0], now), l.enter(crowd[0], now.Add(5*failureCost))}
	if !slices.Equal(got, []time.Duration{0, 5 * failureCost, 0}) {
		t.Errorf("the delays are %v", got)
	}
}

func TestSFTPIsFollowedHoweverItIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got, want []string
		w := sftpWatcher{record: func(e api.AuditEvent) { got = append(got, e.Path) }}
		w.enabled.Store(true)
		stream := []byte{0, 0, 0, 5, sftpInit, 0, 0, 0, 3}
		for _, kind := range rapid.SliceOf(rapid.ByteRange(2, 6)).Draw(t, "packets") {
			path := rapid.String().Draw(t, "path")
			body := ssh.Marshal(struct {
				Kind  byte
				ID    uint32
				Path  string
				Flags uint32
			}{kind, 1, path, 0})
			if stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(body))), body...); kind == sftpOpen {
				want = append(want, path)
			}
		}
		for part := range slices.Chunk(stream, rapid.IntRange(1, 64).Draw(t, "size")) {
			_, _ = w.Write(part)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
		_, _ = w.Write(rapid.SliceOf(rapid.Byte()).Draw(t, "junk"))
	})
}
