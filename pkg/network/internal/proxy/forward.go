package proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"sbx/pkg/network/internal/oneconn"
)

type viaKey struct{}

// transports gives two, so that a connection to the host's proxy can never be
// taken for a direct one to that same address.
func (s *Server) transports() (direct, chained *http.Transport) {
	base := func() *http.Transport {
		return &http.Transport{MaxIdleConns: 2, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20, TLSHandshakeTimeout: oneconn.HeaderTimeout}
	}
	direct, chained = base(), base()
	direct.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		t, err := targetOf(&url.URL{Host: address})
		if err != nil {
			return nil, err
		}
		return asNetConn(s.gate.Dial(ctx, t))
	}
	chained.Proxy = func(r *http.Request) (*url.URL, error) {
		// The transport would do its own TLS to an https proxy, with other roots.
		via := *r.Context().Value(viaKey{}).(*url.URL)
		if via.Scheme == "https" {
			via.Scheme = "http"
		}
		return &via, nil
	}
	chained.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return asNetConn(s.dialProxy(ctx, ctx.Value(viaKey{}).(*url.URL), nil))
	}
	return direct, chained
}

func asNetConn[C net.Conn](conn C, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// forward serves a request for a whole URL.
func (s *session) forward(w http.ResponseWriter, r *http.Request) {
	// The answer to these is the request as it arrived, credentials and all.
	if strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK") {
		http.Error(w, "sbx: the proxy does not pass on "+r.Method, http.StatusMethodNotAllowed)
		return
	}
	way, err := s.plan(r.Context(), r.URL)
	if err != nil {
		oneconn.Fail(w, err)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	t, via, transport := way.target, way.via, s.direct
	if via != nil {
		transport = s.chained
		defer way.flow.End()
		way.flow.OnDeny(cancel)
	}
	if r.URL.Scheme == "https" {
		// Few clients ask this way, so the roots are not loaded for the rest.
		transport = transport.Clone()
		transport.TLSClientConfig, transport.DisableKeepAlives = s.tls(), true
		transport.TLSClientConfig.ServerName = r.URL.Hostname()
	}
	forwarder := httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { oneconn.Fail(w, err) },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.RawQuery = r.URL.RawQuery // as written, even where Go could not parse it
			if t.Host != r.URL.Hostname() {
				p.Out.URL.Host = t.String()
			}
			// The transport builds the URL that a proxy sees from Host.
			p.Out.Host = p.Out.URL.Host
			p.Out.Header.Del("Max-Forwards")
		},
		ModifyResponse: func(response *http.Response) error {
			if via != nil && (response.StatusCode == http.StatusProxyAuthRequired || response.Header.Get("X-Squid-Error") != "") {
				return refusal(response.StatusCode)
			}
			return nil
		},
	}
	w.Header()["Content-Type"] = nil // or the server would guess one
	forwarder.ServeHTTP(w, r.WithContext(context.WithValue(ctx, viaKey{}, via)))
}
