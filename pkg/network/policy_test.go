package network

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"sbx/internal/state/secrets"
	"sbx/pkg/api"
)

func TestChangeClosesTunnelsAndFlows(t *testing.T) {
	w := newWorld(t, map[string]string{"https_proxy": "me:s3cr3t#@1@127.0.0.1:8080"})
	w.serveHTTP("127.0.0.1:8080", hostProxy("proxy"))
	w.serveUDP(server, func(query []byte) []byte { return query })
	tunnel := func(target string) net.Conn {
		conn := w.mustDial("tcp", gatewayProxy)
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\n\r\n", target)
		_, err := io.ReadFull(conn, make([]byte, len("HTTP/1.1 200 Connection established\r\n\r\nproxy to : "+target)))
		check(t, err)
		roundTrip(t, conn, "\x00")
		return conn
	}
	kept, ended, flow := tunnel("kept.test:22"), tunnel("ended.test:22"), w.mustDial("udp", server)
	roundTrip(t, flow, "before")

	w.enforce(api.Egress{Allow: []string{"kept.test"}})
	roundTrip(t, kept, "after")
	if _, err := ended.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("the forbidden tunnel: %v", err)
	}
	eventually(t, "the flow has ended", func() bool {
		w.stack.flows.mu.Lock()
		defer w.stack.flows.mu.Unlock()
		return len(w.stack.flows.flows) == 0
	})
	w.expect(gatewayProxy, "CONNECT", "ended.test:22", "", "403 sbx: a workspace may not reach")
}

func TestAliasOfADeniedName(t *testing.T) {
	w := newWorld(t, map[string]string{"/etc/resolv.conf": "nameserver 192.0.2.53"})
	w.serveUDP("192.0.2.53:53", func(query []byte) []byte {
		var m dnsmessage.Message
		check(t, m.Unpack(query))
		m.Response, m.Answers = true, []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName("Bad.test.")},
		}}
		reply, _ := m.Pack()
		return reply
	})
	w.enforce(api.Egress{Allow: []string{"alias.test"}})
	followed := w.ask("udp", "alias.test.", dnsmessage.TypeA)
	w.enforce(api.Egress{Deny: []string{"bad.test"}})
	if got := w.ask("udp", "alias.test.", dnsmessage.TypeA); !strings.Contains(got, "NameError") || strings.Contains(followed, "NameError") {
		t.Errorf("got %q when allowed, and %q when denied", followed, got)
	}
}

// TestBandwidth has only a lower bound on the time, which no load can break.
func TestBandwidth(t *testing.T) {
	w := newWorld(t, nil)
	w.enforce(api.Egress{BandwidthBytes: 1 << 20})
	const size = 400 << 10
	w.serveTCP("203.0.113.1:1", func(conn net.Conn) { _, _ = conn.Write(make([]byte, size)) })
	w.serveTCP("203.0.113.1:2", func(conn net.Conn) { _, _ = io.CopyN(io.Discard, conn, size) })
	for address, upload := range map[string]int{"203.0.113.1:1": 0, "203.0.113.1:2": size} {
		began, conn := time.Now(), w.mustDial("tcp", address)
		_, err := conn.Write(make([]byte, upload))
		check(t, err)
		got, err := io.ReadAll(conn)
		if took := time.Since(began); err != nil || len(got)+upload != size || took < 280*time.Millisecond {
			t.Errorf("%d bytes up and %d down in %s: %v", upload, len(got), took, err)
		}
	}
}

const token = "the-real-value-0123"

// quoting answers with the login that it was sent, and notes it.
func quoting(seen chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		login := r.Header.Get("Authorization")
		seen <- r.Proto + " " + login + " " + r.URL.RawQuery
		w.Header().Set("Quoted", login)
		w.Header().Set("Trailer", "Late")
		defer w.Header().Set("Late", login)
		if r.Method == http.MethodPost { // line by line, both ways
			_ = http.NewResponseController(w).EnableFullDuplex()
			for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
				fmt.Fprintln(w, lines.Text())
			}
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, login)
		packed.Close()
	}
}

func TestSecrets(t *testing.T) {
	seen := make(chan string, 1)
	upstream := httptest.NewUnstartedServer(quoting(seen)) // its certificate is for example.com and *.example.com
	upstream.EnableHTTP2, upstream.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	upstream.StartTLS()
	defer upstream.Close()
	w := newWorld(t, map[string]string{"/usr/local/share/ca-certificates/up.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw}))})
	w.publish("203.0.113.1:443", upstream.Listener.Addr())
	for _, name := range []string{"example.com", "other.example.com", "impostor.test"} {
		w.name(name, "203.0.113.1")
	}
	authority, err := secrets.Store(t.TempDir()).Authority(t.Context())
	check(t, err)
	policy, err := NewPolicy(api.Egress{}, []Secret{{Name: "TOKEN", Hosts: []string{"example.com", "impostor.test"}, Value: func() (string, error) { return token, nil }}}, authority)
	check(t, err)
	w.stack.SetPolicy(policy)
	setup, err := policy.guestSetup(w.settings, w.settings.PrivateAuthorities())
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(setup.CACerts)
	placeholder := secrets.Placeholder("TOKEN")

	for _, way := range []struct{ proto, dial string }{{"HTTP/1.1", "203.0.113.1:443"}, {"HTTP/2.0", "203.0.113.1:443"}, {"HTTP/2.0", gatewayProxy}} {
		transport := &http.Transport{
			DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return w.dial(ctx, "tcp", way.dial) },
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: way.proto == "HTTP/2.0",
		}
		if way.dial == gatewayProxy {
			transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: gatewayProxy})
		}
		send := func(method, address, host string, body io.Reader) *http.Response {
			request, err := http.NewRequestWithContext(bounded(t), method, address, body)
			check(t, err)
			request.Host, request.Header["Authorization"] = host, []string{"Bearer " + placeholder}
			response, err := transport.RoundTrip(request)
			check(t, err)
			return response
		}
		expect := func(method, address, host, wantSeen, wantAnswer string) {
			t.Helper()
			response := send(method, address, host, nil)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			check(t, err)
			got, answer := "", fmt.Sprintf("%d %s|%s|%s", response.StatusCode, body, response.Header.Get("Quoted"), response.Trailer.Get("Late"))
			if len(seen) > 0 {
				got = <-seen
			}
			if !strings.HasSuffix(got, wantSeen) || (got == "") != (wantSeen == "") || !strings.HasPrefix(answer, wantAnswer) {
				t.Errorf("%v: %s %s: the server saw %q, and the guest %q", way, method, address, got, answer)
			}
		}
		masked := "Bearer " + strings.Repeat("*", len(token))
		expect("GET", "https://example.com/?"+placeholder, "", "HTTP/2.0 Bearer "+token+" "+placeholder, "200 "+masked+"|"+masked+"|"+masked)
		expect("GET", "https://other.example.com/", "", placeholder+" ", "200 Bearer "+placeholder)
		expect("GET", "https://example.com/", "other.example.com", "", "421")
		expect("TRACE", "https://example.com/", "", "", "405")
		expect("GET", "https://impostor.test/", "", "", "502 sbx: tls: failed to verify certificate")

		in, out := io.Pipe()
		go fmt.Fprintln(out, "first")
		response := send("POST", "https://example.com/", "", in)
		lines := bufio.NewReader(response.Body)
		first, _ := lines.ReadString('\n')
		fmt.Fprintln(out, "second")
		second, _ := lines.ReadString('\n')
		if <-seen; first+second != "first\nsecond\n" || response.Proto != way.proto {
			t.Errorf("%v: streamed %q over %s", way, first+second, response.Proto)
		}
		out.Close()
		response.Body.Close()
		transport.CloseIdleConnections()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if log := fmt.Sprint(w.events, setup); strings.Contains(log, token) || !strings.Contains(log, "TOKEN=") {
		t.Errorf("the events and the set-up are %s", log)
	}
}
