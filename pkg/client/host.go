package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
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
		return nil
	}
	// It is not quoted, since it may hold a password.
	return problem.New(problem.Invalid, "SBX_HOST, or the host setting, is not an address that sbx can use").Next("write it like ssh://USER@HOST or https://HOST:PORT")
}

// dial also gives the environment in which the daemon is to run git for this call.
func (c *Client) dial(ctx context.Context, passive bool) (conn connection, env []string, err error) {
	switch {
	case c.api != nil:
		conn, err = c.dialAPI(ctx)
	case c.relay != nil:
		if conn, env, err = c.relay.Dial(ctx, !passive); errors.Is(err, sshtunnel.ErrNoDaemon) {
			err = ErrNoDaemon
		} else if err != nil {
			err = sessionproto.Error(err)
		}
	default:
		conn, err = c.dialLocal(ctx, passive)
		env = os.Environ()
	}
	return conn, env, err
}

func (c *Client) dialAPI(ctx context.Context) (connection, error) {
	dialer := &net.Dialer{Timeout: timeouts.Scale(30 * time.Second)}
	dial, port := dialer.DialContext, "80"
	if c.api.Scheme == "https" {
		dial, port = (&tls.Dialer{NetDialer: dialer, Config: c.options.TLS}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(c.api.Hostname(), cmp.Or(c.api.Port(), port)))
	if err == nil {
		return conn.(connection), nil
	}
	next := "`sbx daemon status` on that machine shows where it listens"
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		next = "`sbx daemon status` on that machine names its certificate; set SBX_CA to a copy of that"
	}
	return nil, sessionproto.Error(problem.New(problem.Unavailable, "cannot reach the API: %w", err).Next("%s", next))
}
