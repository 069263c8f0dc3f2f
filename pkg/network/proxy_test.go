package network

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

const (
	gatewayProxy = "198.19.255.1:3128"
	gatewayApt   = "198.19.255.1:3142"
)

// hostProxy stands for a proxy on the host that reports what it was asked for.
// Its tunnels greet and then echo.
func hostProxy(label string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		credentials := r.Header.Get("Proxy-Authorization")
		switch {
		case credentials != "Basic bWU6czNjcjN0I0Ax": // me:s3cr3t#@1
			http.Error(w, "s3cr3t is wrong in "+credentials, http.StatusProxyAuthRequired)
		case strings.HasPrefix(r.Host, "blocked.test"):
			w.Header().Set("X-Squid-Error", "ERR_ACCESS_DENIED 0")
			http.Error(w, "your request, with s3cr3t", http.StatusForbidden)
		case r.Method == http.MethodConnect:
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s to %s: ", label, r.Host)
			_, _ = io.Copy(conn, buffered)
		default:
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%s %s %s%s", label, r.Method, r.RequestURI, body)
		}
	})
}

func (w *world) serveHTTP(address string, handler http.Handler) {
	server := httptest.NewServer(handler)
	w.Cleanup(server.Close)
	w.publish(address, server.Listener.Addr())
}

// request sends one request to a proxy on the gateway, and gives the status and what follows.
func (w *world) request(proxy, method, target, body string) string {
	w.Helper()
	conn := w.mustDial("tcp", proxy)
	length := fmt.Sprintf("Content-Length: %d\r\n", len(body))
	if method == http.MethodConnect {
		length = ""
	}
	// Were this Host header believed, it would lead to the host.
	_, err := fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: localhost\r\nProxy-Authorization: the guest's\r\n%s\r\n%s", method, target, length, body)
	check(w, err)
	if method == http.MethodConnect {
		check(w, closeWrite(conn))
	}
	var raw bytes.Buffer
	response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &raw)), nil)
	check(w, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(w, err)
	if strings.Contains(raw.String(), "s3cr3t") || strings.Contains(raw.String(), "bWU6") {
		w.Errorf("the guest saw a credential: %s", raw.String())
	}
	conn.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func (w *world) expect(proxy, method, target, body, want string) {
	w.Helper()
	if got := w.request(proxy, method, target, body); !strings.HasPrefix(got, want) {
		w.Errorf("%s %s: got %q, want %q", method, target, got, want)
	}
}

func TestProxyChains(t *testing.T) {
	w := newWorld(t, map[string]string{
		"HTTP_PROXY": "me:s3cr3t#@1@127.0.0.1:8080", "https_proxy": "http://me:s3cr3t%23%401@127.0.0.1:8080/", "NO_PROXY": ".corp.test, 198.51.100.0/24",
	})
	w.serveHTTP("127.0.0.1:8080", hostProxy("proxy"))
	w.name("mirror.corp.test", "192.0.2.3")
	w.name("db.test", "192.0.2.4")
	w.serveHTTP("192.0.2.3:80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "direct %s%s [%s]", r.Host, r.RequestURI, r.Header.Get("Proxy-Authorization"))
	}))
	w.serveTCP("198.51.100.1:22", echo)

	for _, proxy := range []string{gatewayProxy, gatewayApt} {
		w.expect(proxy, "GET", "http://outside.test/a%2Fb+c?d;e", "", "200 proxy GET http://outside.test/a%2Fb+c?d;e")
		w.expect(proxy, "POST", "http://outside.test:81/", "data", "200 proxy POST http://outside.test:81/data")
		w.expect(proxy, "CONNECT", "outside.test:443", "early", "200 proxy to outside.test:443: early")
		w.expect(proxy, "GET", "http://mirror.corp.test/x", "", "200 direct mirror.corp.test/x []")
		w.expect(proxy, "CONNECT", "198.51.100.1:22", "early", "200 early")
	}
	w.expect(gatewayProxy, "GET", "http://db.test:5432/", "", "200 proxy GET http://192.0.2.4:5432/")
	w.expect(gatewayProxy, "GET", "http://blocked.test/", "", "403 sbx: the host's proxy answered 403")
	w.expect(gatewayProxy, "CONNECT", "blocked.test:443", "", "403 sbx: the host's proxy answered 403")
	w.expect(gatewayProxy, "TRACE", "http://outside.test/", "", "405")
	w.expect(gatewayProxy, "GET", "/", "", "400")
	w.expect(gatewayProxy, "CONNECT", "outside.test:65616", "", "400")
	if w.stack.Traffic() == 0 {
		t.Error("the proxy's bytes do not count as traffic")
	}
	eventually(t, "all connections are released", func() bool { return w.stack.connections.Load() == 0 })
}

func TestProxyIsNoWayToTheHost(t *testing.T) {
	for _, settings := range []map[string]string{nil, {"ALL_PROXY": "http://127.0.0.1:8080"}} {
		w := newWorld(t, settings)
		w.name("home.test", hostAddr)
		for _, target := range []string{"127.0.0.1:8080", "localhost:80", "[::1]:80", "127.1:80", hostAddr + ":80", "home.test:443", gatewayProxy} {
			w.expect(gatewayProxy, "CONNECT", target, "", "403 sbx: a workspace may not reach")
			w.expect(gatewayProxy, "GET", "http://"+target+"/", "", "403 sbx: a workspace may not reach")
			w.expect(gatewayApt, "GET", "https://"+target+"/", "", "403 sbx: a workspace may not reach")
		}
		if got := w.dials(); got != "[]" {
			t.Errorf("dialled %s", got)
		}
	}
}

func TestADenialNamesTheNextStep(t *testing.T) {
	w := newWorld(t, nil)
	w.expect(gatewayProxy, "GET", "http://localhost:81/", "",
		"403 sbx: a workspace may not reach \"localhost:81\": it is the host itself\n  next: on the host, `sbx egress NAME --host-port PORT`")
	w.expect(gatewayProxy, "GET", "http://absent.test/", "", "502 sbx: the host cannot resolve \"absent.test\"\n  next: check the name")
}

func TestBrokenHostProxyIsExplained(t *testing.T) {
	for setting, want := range map[string]string{
		"http://me:s3cr3t@127.0.0.1:8080": "502 sbx: the host's proxy did not accept the credentials",
		"http://me:s3cr3t@127.0.0.1:9":    "502 sbx: cannot reach the host's proxy",
		"gopher://me:s3cr3t@127.0.0.1":    "502 sbx: the host's http",
	} {
		w := newWorld(t, map[string]string{"all_proxy": setting})
		w.serveHTTP("127.0.0.1:8080", hostProxy("proxy"))
		w.expect(gatewayProxy, "GET", "http://outside.test/", "", want)
		w.expect(gatewayProxy, "CONNECT", "outside.test:443", "", want)
	}
}

func TestAptHasItsOwnProxy(t *testing.T) {
	w := newWorld(t, map[string]string{
		"/etc/apt/apt.conf.d/01cache":     "// a cache\r\nAcquire { HTTP {\r\n Proxy \"http://me:s3cr3t#@1@127.0.0.1:3142\"; /* ; */ Proxy::near.test DIRECT; }; };\r\n",
		"/etc/apt/apt.conf.d/02old.saved": `Acquire::http::Proxy "http://192.0.2.1";`,
		"/etc/apt/apt.conf":               "#Acquire::http::Proxy \"false\";\nAcquire::https::Proxy \"false\";",
	})
	w.serveHTTP("127.0.0.1:3142", hostProxy("cache"))
	w.name("near.test", "192.0.2.3")
	w.name("far.test", "192.0.2.3")
	w.serveHTTP("192.0.2.3:80", http.NotFoundHandler())
	w.serveTCP("192.0.2.3:443", echo)
	w.expect(gatewayApt, "GET", "http://far.test/", "", "200 cache GET")
	w.expect(gatewayApt, "GET", "http://near.test/", "", "404")
	w.expect(gatewayApt, "CONNECT", "far.test:443", "direct", "200 direct")
	w.expect(gatewayProxy, "GET", "http://far.test/", "", "404")
}

func TestTLSThroughAndToProxies(t *testing.T) {
	origin := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "origin ", r.URL.Path) }))
	defer origin.Close()
	secure := httptest.NewTLSServer(hostProxy("secure"))
	defer secure.Close()
	w := newWorld(t, map[string]string{
		"all_proxy": "https://me:s3cr3t#@1@127.0.0.1", "no_proxy": "example.com",
		"/usr/local/share/ca-certificates/corp.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: origin.Certificate().Raw})),
	})
	w.publish("127.0.0.1:443", secure.Listener.Addr())
	w.name("example.com", "192.0.2.3")
	w.publish("192.0.2.3:443", origin.Listener.Addr())
	w.expect(gatewayProxy, "GET", "http://outside.test/", "", "200 secure GET http://outside.test/")
	w.expect(gatewayProxy, "CONNECT", "outside.test:443", "early", "200 secure to outside.test:443: early")
	w.expect(gatewayProxy, "GET", "https://example.com/whole", "", "200 origin /whole")

	roots := x509.NewCertPool()
	roots.AddCert(origin.Certificate())
	client := http.Client{Transport: &http.Transport{
		DialContext: w.dial, Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: gatewayProxy}), TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
	response, err := client.Get("https://example.com/tunnelled")
	check(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "origin /tunnelled" {
		t.Errorf("got %q", body)
	}
}

func TestSOCKSProxy(t *testing.T) {
	w := newWorld(t, map[string]string{"ALL_PROXY": "socks5h://me:s3cr3t@127.0.0.1"})
	w.serveTCP("127.0.0.1:1080", func(conn net.Conn) {
		for _, step := range [][2]string{
			{"\x05\x02\x00\x02", "\x05\x02"},
			{"\x01\x02me\x06s3cr3t", "\x01\x00"},
			{"\x05\x01\x00\x03\x0coutside.test\x00\x50", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"},
		} {
			got := make([]byte, len(step[0]))
			if _, _ = io.ReadFull(conn, got); string(got) != step[0] {
				return
			}
			fmt.Fprint(conn, step[1])
		}
		line, _ := bufio.NewReader(conn).ReadString('\n')
		fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s", line)
	})
	w.expect(gatewayProxy, "GET", "http://outside.test/x", "", "200 GET /x HTTP/1.1")
	w.expect(gatewayProxy, "CONNECT", "outside.test:80", "hello\n", "200 HTTP/1.0 200 OK\r\n\r\nhello")
}

func FuzzProxy(f *testing.F) {
	f.Add("CONNECT home.test:443 HTTP/1.1\r\n\r\n")
	f.Add("CONNECT /path HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
	f.Add("CONNECT [::ffff:127.0.0.1]:80 HTTP/1.0\r\n\r\n")
	f.Add("GET http://outside.test@127.0.0.1/ HTTP/1.1\r\nHost: outside.test\r\n\r\n")
	f.Add("POST http://192.0.2.1/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n")
	w := newWorld(f, nil)
	w.name("home.test", hostAddr)
	f.Fuzz(func(t *testing.T, input string) {
		conn, err := w.dial(bounded(t), "tcp", gatewayProxy)
		check(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, input)
		_ = closeWrite(conn)
		_, _ = io.Copy(io.Discard, conn)
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, dialled := range w.dialled {
			if strings.HasPrefix(dialled, "tcp 127.") || strings.HasPrefix(dialled, "tcp "+hostAddr+":") || strings.HasPrefix(dialled, "tcp [::1]") {
				t.Errorf("dialled %s", dialled)
			}
		}
		w.dialled = nil
	})
}
