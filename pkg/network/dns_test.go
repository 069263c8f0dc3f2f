package network

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

const gatewayDNS = "198.19.255.1:53"

func question(t testing.TB, name string, kind dnsmessage.Type) []byte {
	m := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 4711, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}
	packed, err := m.Pack()
	check(t, err)
	return packed
}

// zone is the host's resolver.
func zone(query []byte, stream bool) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil {
		return nil
	}
	q := m.Questions[0]
	add := func(body dnsmessage.ResourceBody) {
		m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body})
	}
	m.Response = true
	switch name := q.Name.String(); {
	case name == "big.test." && !stream:
		m.Truncated = true
	case name == "big.test.":
		for range 20 {
			add(&dnsmessage.TXTResource{TXT: []string{strings.Repeat("x", 200)}})
		}
	case name != "app.test.":
		m.RCode = dnsmessage.RCodeNameError
	case q.Type == dnsmessage.TypeA:
		add(&dnsmessage.AResource{A: [4]byte{203, 0, 113, 1}})
	case q.Type == dnsmessage.TypeAAAA:
		add(&dnsmessage.AAAAResource{})
	case q.Type == dnsmessage.TypeMX:
		add(&dnsmessage.MXResource{MX: dnsmessage.MustNewName("mail.test.")})
	}
	packed, _ := m.Pack()
	return packed
}

func readPrefixed(conn net.Conn) []byte {
	var length uint16
	_ = binary.Read(conn, binary.BigEndian, &length)
	message := make([]byte, length)
	n, _ := io.ReadFull(conn, message)
	return message[:n]
}

func prefixed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

// ask sums up the gateway's reply.
func (w *world) ask(network, name string, kind dnsmessage.Type) string {
	w.Helper()
	conn, query := w.mustDial(network, gatewayDNS), question(w, name, kind)
	if network == "tcp" {
		query = prefixed(query)
	}
	_, err := conn.Write(query)
	check(w, err)
	reply := make([]byte, 512)
	if network == "tcp" {
		reply = readPrefixed(conn)
	} else {
		_, err = conn.Read(reply)
		check(w, err)
	}
	var m dnsmessage.Message
	check(w, m.Unpack(reply))
	if m.ID != 4711 || !m.Response || m.Questions[0].Name.String() != name {
		w.Fatalf("not a reply to the question: %v", m)
	}
	summary := strings.TrimPrefix(m.RCode.String(), "RCode")
	if m.Truncated {
		summary += " truncated"
	}
	for _, answer := range m.Answers {
		switch body := answer.Body.(type) {
		case *dnsmessage.AResource:
			summary += fmt.Sprint(" ", net.IP(body.A[:]))
		case *dnsmessage.MXResource:
			summary += " " + body.MX.String()
		case *dnsmessage.PTRResource:
			summary += " " + body.PTR.String()
		default:
			summary += "+"
		}
	}
	return summary
}

func TestDNS(t *testing.T) {
	w := newWorld(t, map[string]string{
		"/etc/resolv.conf": "# the first is down\r\nnameserver 192.0.2.1\r\nnameserver 127.0.0.53\r\n",
		"/etc/hosts":       "\ufeff192.0.2.9 Wiki wiki.test # note\r\n2001:db8::1 wiki\n#192.0.2.8 old\n",
	})
	w.serveUDP("127.0.0.53:53", func(query []byte) []byte { return zone(query, false) })
	w.serveTCP("127.0.0.53:53", func(conn net.Conn) { _, _ = conn.Write(prefixed(zone(readPrefixed(conn), true))) })
	expect := func(network, name string, kind dnsmessage.Type, want string) {
		t.Helper()
		if got := w.ask(network, name, kind); got != want {
			t.Errorf("%s %s over %s: got %q, want %q", name, kind, network, got, want)
		}
	}
	for _, network := range []string{"udp", "tcp"} {
		expect(network, "app.test.", dnsmessage.TypeA, "Success 203.0.113.1")
		expect(network, "app.test.", dnsmessage.TypeAAAA, "Success")
		expect(network, "app.test.", dnsmessage.TypeMX, "Success mail.test.")
		expect(network, "app.test.", dnsmessage.TypeAXFR, "Refused")
		expect(network, "WIKI.", dnsmessage.TypeA, "Success 192.0.2.9")
		expect(network, "9.2.0.192.in-addr.arpa.", dnsmessage.TypePTR, "Success wiki.")
		expect(network, "old.", dnsmessage.TypeA, "NameError")
	}
	expect("udp", "big.test.", dnsmessage.TypeTXT, "Success truncated")
	expect("tcp", "big.test.", dnsmessage.TypeTXT, "Success"+strings.Repeat("+", 20))
	if got := w.stack.Traffic(); got != 0 {
		t.Errorf("queries count as traffic: %d", got)
	}

	check(t, os.WriteFile(w.settings.Root+"/etc/hosts", []byte("192.0.2.10 app.test\n"), 0o644))
	check(t, os.WriteFile(w.settings.Root+"/etc/resolv.conf", []byte("nameserver 192.0.2.1\n"), 0o644))
	expect("udp", "app.test.", dnsmessage.TypeA, "Success 192.0.2.10")
	expect("udp", "wiki.", dnsmessage.TypeA, "ServerFailure")
}

func TestSilentResolverIsPassedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"/etc/resolv.conf": "nameserver 192.0.2.1\nnameserver 192.0.2.2\n"})
	w.serveUDP("192.0.2.1:53", func([]byte) []byte { return nil })
	w.serveUDP("192.0.2.2:53", func(query []byte) []byte { return zone(query, false) })
	if got := w.ask("udp", "app.test.", dnsmessage.TypeA); got != "Success 203.0.113.1" {
		t.Errorf("got %q", got)
	}
}
