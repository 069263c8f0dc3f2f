package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/url"

	socks "golang.org/x/net/proxy"

	"sbx/internal/base/problem"
	"sbx/internal/sys/splice"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/oneconn"
)

// tunnel serves CONNECT. It does not use the request's context, which ends
// when the guest half-closes.
func (s *session) tunnel(w http.ResponseWriter, r *http.Request) {
	upstream, flow, err := s.connect(s.ctx, r.URL.Host)
	if err != nil {
		w.Header().Set("Connection", "close") // what follows was meant for the tunnel
		oneconn.Fail(w, err)
		return
	}
	defer upstream.Close()
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		oneconn.Fail(w, err)
		return
	}
	if _, err := io.WriteString(s.guest, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		s.joiner.Join(s.ctx, withUnread(s.guest, buffered.Reader), upstream, flow, func(ctx context.Context, t egress.Target) (net.Conn, *egress.Flow, error) {
			return s.connect(ctx, t.String())
		})
	}
}

func (s *Server) connect(ctx context.Context, address string) (splice.NetConn, *egress.Flow, error) {
	target := &url.URL{Scheme: "https", Host: address}
	if target.Port() == "80" { // Node tunnels plain HTTP too
		target.Scheme = "http"
	}
	way, err := s.plan(ctx, target)
	if err != nil {
		return nil, nil, err
	}
	if way.via == nil {
		conn, err := s.gate.Dial(ctx, way.target)
		if err != nil {
			return nil, nil, err
		}
		return conn, conn.Flow(), nil
	}
	conn, err := s.chain(ctx, way)
	if err != nil {
		way.flow.End()
		return nil, nil, err
	}
	return conn, way.flow, nil
}

// chain opens a tunnel through the host's proxy.
func (s *Server) chain(ctx context.Context, way plan) (splice.NetConn, error) {
	t, via := way.target, way.via
	ctx, cancel := context.WithTimeout(ctx, oneconn.HeaderTimeout)
	defer cancel()
	conn, err := s.dialProxy(ctx, via, way.flow)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.Reset)()
	handshake := connectHTTP
	if via.Scheme == "socks5" || via.Scheme == "socks5h" {
		handshake = connectSOCKS
	}
	tunnel, err := handshake(conn, via, t)
	if err != nil {
		conn.Close()
	}
	return tunnel, err
}

func proxyFailure(verb string, err error) error {
	return problem.New(problem.Unavailable, "cannot %s the host's proxy: %w", verb, err).
		Next("check the proxy that the host's http_proxy and https_proxy name; after a change, run `sbx daemon stop`, and pause and resume the workspace")
}

// dialProxy takes the flow that the connection is to serve alone, if there is one.
func (s *Server) dialProxy(ctx context.Context, via *url.URL, flow *egress.Flow) (splice.NetConn, error) {
	conn, err := s.gate.DialProxy(ctx, via.Host)
	if err != nil {
		return nil, proxyFailure("reach", err)
	}
	if flow != nil {
		flow.Adopt(conn)
	}
	if via.Scheme != "https" {
		return conn, nil
	}
	config := s.tls()
	config.ServerName = via.Hostname()
	secure := tls.Client(conn, config)
	ctx, cancel := context.WithTimeout(ctx, oneconn.HeaderTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, proxyFailure("reach", err)
	}
	return tlsConn{secure, conn}, nil
}

func connectHTTP(conn splice.NetConn, via *url.URL, t egress.Target) (splice.NetConn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, proxyFailure("write to", err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, oneconn.MaxHeaderBytes))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // closing it would read from the tunnel
	if err != nil {
		return nil, proxyFailure("read from", err)
	}
	if response.StatusCode/100 != 2 {
		return nil, refusal(response.StatusCode)
	}
	return withUnread(conn, reader), nil
}

func connectSOCKS(conn splice.NetConn, via *url.URL, t egress.Target) (splice.NetConn, error) {
	var auth *socks.Auth
	if via.User != nil {
		password, _ := via.User.Password()
		auth = &socks.Auth{User: via.User.Username(), Password: password}
	}
	dialer, err := socks.SOCKS5("tcp", via.Host, auth, dialed{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", t.String())
	}
	return conn, err
}

// dialed is a dialer whose connection is open already.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

type tlsConn struct {
	*tls.Conn
	raw *egress.Conn
}

func (c tlsConn) Reset() { c.raw.Reset() }

// withUnread puts back what was read from conn beyond an HTTP header.
func withUnread(conn splice.NetConn, reader *bufio.Reader) splice.NetConn {
	unread, _ := reader.Peek(reader.Buffered())
	return splice.ReadingFrom(conn, io.MultiReader(bytes.NewReader(unread), conn))
}
