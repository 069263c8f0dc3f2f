package client

import (
	"context"
	"io"
	"net"
	"net/http"

	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Dial connects to a TCP port on a workspace's loopback, waking the workspace
// if need be. The connection has a CloseWrite method, and does not depend on
// ctx, or except over TCP on the daemon. The workspace stays awake while it is open.
func (c *Client) Dial(ctx context.Context, name string, port int) (net.Conn, error) {
	r, err := c.openSession(ctx, workspacePath(name, "/dial"), api.PortRequest{Port: port})
	if err != nil {
		return nil, err
	}
	return r.asConn(ctx, sessionproto.Dialed(r))
}

// DialSSH is Dial for a workspace's SSH gateway, which takes the key that `sbx ssh-config` names.
func (c *Client) DialSSH(ctx context.Context, name string) (net.Conn, error) {
	r, err := c.openSession(ctx, workspacePath(name, "/ssh"), nil)
	if err != nil {
		return nil, err
	}
	return r.asConn(ctx, nil)
}

// Ports lists what listens in a workspace. It does not wake it, and one that sleeps has nothing.
func (c *Client) Ports(ctx context.Context, name string) ([]api.Listener, error) {
	return call[[]api.Listener](ctx, c, http.MethodGet, workspacePath(name, "/ports"), nil)
}

func (r *reply) asConn(ctx context.Context, err error) (net.Conn, error) {
	if !r.detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return sessionConn{r.conn, r.body}, nil
}

// A sessionConn reads through the buffer that the HTTP reply was read with.
type sessionConn struct {
	connection
	in io.Reader
}

func (c sessionConn) Read(p []byte) (int, error) { return c.in.Read(p) }
