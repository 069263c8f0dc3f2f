// Package proxy is the HTTP proxy that a guest sees. It takes each request
// through the gate, directly or by way of the host's own proxy, whose address
// and credentials stay on the host.
package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"sbx/internal/sys/hostnet"
	"sbx/internal/sys/splice"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/intercept"
	"sbx/pkg/network/internal/oneconn"
)

// A Server is the proxy.
type Server struct {
	gate   *egress.Gate
	joiner *intercept.Joiner
	route  hostnet.Route
	tls    func() *tls.Config
}

// New returns a proxy that takes the way that route names. It calls roots only when it needs them.
func New(gate *egress.Gate, joiner *intercept.Joiner, roots func() *x509.CertPool, route hostnet.Route) *Server {
	return &Server{gate: gate, joiner: joiner, route: route, tls: func() *tls.Config { return &tls.Config{RootCAs: roots()} }}
}

// A session is one connection from the guest. Its upstream connections end
// with it, so the limit on the guest's connections bounds those too.
type session struct {
	*Server
	ctx   context.Context
	guest splice.NetConn

	direct, chained *http.Transport
}

// Serve handles the requests on conn and closes it.
func (s *Server) Serve(ctx context.Context, conn splice.NetConn) {
	session := &session{Server: s, ctx: ctx, guest: conn}
	session.direct, session.chained = s.transports()
	defer session.direct.CloseIdleConnections()
	defer session.chained.CloseIdleConnections()
	oneconn.Serve(ctx, conn, session.handle)
}

func (s *session) handle(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		s.tunnel(w, r)
	case r.URL.Host == "" || r.URL.Scheme != "http" && r.URL.Scheme != "https":
		http.Error(w, "sbx: this is a proxy; ask it for a whole http or https URL", http.StatusBadRequest)
	default:
		s.forward(w, r)
	}
}

// A plan is the way to a target. With a proxy the target has been judged, and
// the flow is to be ended; without one the gate judges it when it dials.
type plan struct {
	target egress.Target
	via    *url.URL
	flow   *egress.Flow
}

func (s *Server) plan(ctx context.Context, u *url.URL) (p plan, err error) {
	if p.target, err = targetOf(u); err != nil || egress.IsHost(p.target) {
		return p, err
	}
	if p.via, err = s.route(&url.URL{Scheme: u.Scheme, Host: p.target.String()}); p.via != nil {
		p.flow, p.target, err = s.gate.Entrust(ctx, p.target, p.via.Hostname())
	}
	return p, err
}

type portError struct{}

func (portError) Error() string   { return "the port is not a number from 1 to 65535" }
func (portError) HTTPStatus() int { return http.StatusBadRequest }

func targetOf(u *url.URL) (egress.Target, error) {
	t := egress.Target{Network: "tcp", Host: u.Hostname(), Port: 80}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return t, portError{}
		}
		t.Port = uint16(port)
	} else if u.Scheme == "https" {
		t.Port = 443
	}
	return t, nil
}

// A refusal is a failure that the host's proxy reported. Only its status is
// kept, since a proxy's error page may quote the request with its credentials.
type refusal int

func (r refusal) Error() string {
	if r == http.StatusProxyAuthRequired {
		return "the host's proxy did not accept the credentials in the host's proxy settings"
	}
	return fmt.Sprintf("the host's proxy answered %d %s", int(r), http.StatusText(int(r)))
}

func (r refusal) HTTPStatus() int {
	if r < 400 || r >= 600 || r == http.StatusProxyAuthRequired {
		return http.StatusBadGateway
	}
	return int(r)
}
