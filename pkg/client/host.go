package client

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/proto/sshtunnel"
)

// A connection is to the daemon, by any way.
type connection interface {
	net.Conn
	CloseWrite() error
}

func (c *Client) parseHost() error {
	u, err := url.Parse(c.options.Host)
	if err != nil || u.Hostname() == "" || u.RawQuery != "" {
		u = new(url.URL)
	}
	switch loopback := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback(); {
	case u.Scheme == "ssh":
		c.relay, err = sshtunnel.NewClient(u)
		return err
	case u.Scheme == "http" && !loopback:
		return problem.New(problem.Invalid, "http://%s would show the token to the network", u.Host).Next("use https://")
	case (u.Scheme == "https" || u.Scheme == "http") && u.User == nil && strings.Trim(u.Path, "/") == "":
		c.api = u
		c.pool = c.newTransport(dialTCP)
		return nil
	}
	// It is not quoted, since it may hold a password.
	return problem.New(problem.Invalid, "SBX_HOST, or the host setting, is not an address that sbx can use").Next("write it like ssh://USER@HOST or https://HOST:PORT")
}

func (c *Client) newTransport(dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	t := &http.Transport{
		DialContext: dial, TLSClientConfig: c.options.TLS, TLSHandshakeTimeout: timeouts.Scale(30 * time.Second),
		DisableCompression: true, IdleConnTimeout: 3 * time.Second,
		// An upload can be read only once, so it waits until the daemon asks for it.
		ExpectContinueTimeout: math.MaxInt64,
	}
	if c.api != nil {
		t.Proxy = http.ProxyFromEnvironment
	}
	return t
}

func dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: timeouts.Scale(30 * time.Second)}).DialContext(ctx, network, address)
}

// transport pools only the reads from an API address. A Unix socket costs microseconds, and
// a write that failed on a stale connection could not be told from one that the daemon had begun.
func (c *Client) transport(ctx context.Context, req request, out *http.Request, r *reply) (*http.Transport, error) {
	if c.api != nil && req.method == http.MethodGet {
		r.pooled = true
		return c.pool, nil
	}
	dial := dialTCP
	if c.api == nil {
		conn, env, err := c.dialSocket(ctx, req.passive)
		if err != nil {
			return nil, err
		}
		caller.Attach(out, env)
		r.conn = conn
		dial = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	}
	t := c.newTransport(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return requestConn{conn.(connection), r}, nil
	})
	t.DisableKeepAlives = true
	return t, nil
}

// dialSocket also gives the environment in which the daemon is to run git for this call.
func (c *Client) dialSocket(ctx context.Context, passive bool) (conn *net.UnixConn, env []string, err error) {
	if c.options.Dial != nil {
		conn, err = c.options.Dial(ctx, !passive)
		if err != nil && !errors.Is(err, ErrNoDaemon) {
			err = sessionproto.Error(err)
		}
		return conn, nil, err
	}
	if c.relay == nil {
		conn, err = c.dialLocal(ctx, passive)
		return conn, os.Environ(), err
	}
	if conn, env, err = c.relay.Dial(ctx, !passive); errors.Is(err, sshtunnel.ErrNoDaemon) {
		err = ErrNoDaemon
	} else if err != nil {
		err = sessionproto.Error(err)
	}
	return conn, env, err
}

func (c *Client) unreachable(err error) error {
	if c.api == nil {
		return err
	}
	next := "`sbx daemon status` on that machine shows where it listens"
	var through string
	if proxy, _ := c.pool.Proxy(&http.Request{URL: c.api}); proxy != nil {
		through, next = " through the proxy "+proxy.Host, "to connect directly, add "+c.api.Hostname()+" to NO_PROXY"
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		next = "`sbx daemon status` on that machine names its certificate; set SBX_CA to a copy of that"
	}
	return sessionproto.Error(problem.New(problem.Unavailable, "cannot reach the API%s: %w", through, err).Next("%s", next))
}
