// Package proxy is the HTTP proxy that a guest sees. It takes each request
// through the gate, directly or by way of the host's own proxy, whose address
// and credentials stay on the host.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"sbx/internal/hostnet"
	"sbx/internal/problem"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/relay"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = time.Minute
	idleTimeout    = 90 * time.Second
)

// A Conn is a guest's connection to the proxy.
type Conn interface {
	net.Conn
	relay.Conn
}

// A Server is the proxy.
type Server struct {
	gate  *egress.Gate
	route hostnet.Route
	// tls is read from the host only when first needed.
	tls func() *tls.Config
}

// New returns a proxy that takes the way that route names.
func New(gate *egress.Gate, host hostnet.Host, route hostnet.Route) *Server {
	return &Server{gate: gate, route: route, tls: sync.OnceValue(func() *tls.Config {
		return &tls.Config{RootCAs: host.Roots()}
	})}
}

// A session is one connection from the guest. Its upstream connections end
// with it, so the limit on the guest's connections bounds those too.
type session struct {
	*Server
	ctx   context.Context
	guest Conn

	direct, chained *http.Transport
}

// Serve handles the requests on conn and closes it.
func (s *Server) Serve(ctx context.Context, conn Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session := &session{Server: s, ctx: ctx, guest: conn}
	session.direct, session.chained = s.transports()
	defer session.direct.CloseIdleConnections()
	defer session.chained.CloseIdleConnections()

	listener := &singleListener{conn: conn, done: ctx.Done()}
	hijacked := false // only the connection's own goroutine uses it
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked {
					cancel()
				}
			}()
			session.handle(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateHijacked:
				hijacked = true
			case http.StateClosed:
				cancel()
			}
		},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	_ = server.Serve(listener) // ends with the listener's error
	conn.Close()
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

// plan gives the target and the proxy to reach it by. With a proxy the target
// has been judged; without one the gate judges it when it dials.
func (s *Server) plan(ctx context.Context, u *url.URL) (t egress.Target, via *url.URL, err error) {
	if t, err = targetOf(u); err != nil {
		return t, nil, err
	}
	if via, err = s.route(&url.URL{Scheme: u.Scheme, Host: t.String()}); via != nil {
		t, err = s.gate.Entrust(ctx, t)
	}
	return t, via, err
}

var errPort = errors.New("the port is not a number from 1 to 65535")

func targetOf(u *url.URL) (egress.Target, error) {
	t := egress.Target{Network: "tcp", Host: u.Hostname(), Port: 80}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return t, errPort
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

func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if _, denied := errors.AsType[*egress.DeniedError](err); denied {
		status = http.StatusForbidden
	} else if r, ok := errors.AsType[refusal](err); ok && r >= 400 && r < 600 && r != http.StatusProxyAuthRequired {
		status = int(r)
	} else if errors.Is(err, errPort) {
		status = http.StatusBadRequest
	}
	text := "sbx: " + err.Error()
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Hint != "" {
		text += "\n" + p.Hint
	}
	http.Error(w, text, status)
}

// A singleListener gives one connection to an [http.Server].
type singleListener struct {
	conn  net.Conn
	done  <-chan struct{}
	given bool
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.given {
		l.given = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *singleListener) Close() error   { return nil }
func (l *singleListener) Addr() net.Addr { return l.conn.LocalAddr() }
