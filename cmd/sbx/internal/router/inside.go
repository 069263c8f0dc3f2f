package router

import (
	"context"
	"net"
	"net/http"
	"sync"

	"sbx/internal/sys/unixsock"
	"sbx/pkg/client"
)

// inside serves the API to this process itself, which is how the other ways into a cluster reach workspaces.
type inside struct {
	mu      sync.Mutex
	server  *http.Server
	conns   chan net.Conn
	closing chan struct{}
}

// An insideConn is a socket whose requests are a tenant's. It is its own local address, which is how a handler finds that out.
type insideConn struct {
	*net.UnixConn
	tenant string
}

func (c insideConn) LocalAddr() net.Addr { return c }
func (insideConn) Network() string       { return "unix" }
func (insideConn) String() string        { return "inside" }

// Client reaches any workspace of a tenant, with the powers of its owner.
func (r *Router) Client(tenant string) (*client.Client, error) {
	in := &r.inside
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.server == nil {
		in.conns, in.closing = make(chan net.Conn), make(chan struct{})
		in.server = &http.Server{Handler: r.routes(func(req *http.Request) (b bearer, _ error) {
			b.Tenant, b.valid = req.Context().Value(http.LocalAddrContextKey).(insideConn).tenant, context.Background()
			return b, nil
		})}
		go in.server.Serve(insideListener{in}) //nolint:errcheck // it ends when it is closed
	}
	return client.New(client.Options{Home: string(r.home), Dial: func(context.Context, bool) (*net.UnixConn, error) {
		ours, file, err := unixsock.Pair()
		if err != nil {
			return nil, err
		}
		defer file.Close()
		theirs, err := net.FileConn(file)
		if err != nil {
			ours.Close()
			return nil, err
		}
		select {
		case in.conns <- insideConn{theirs.(*net.UnixConn), tenant}:
			return ours, nil
		case <-in.closing:
			ours.Close()
			theirs.Close()
			return nil, net.ErrClosed
		}
	}})
}

func (in *inside) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.server != nil {
		in.server.Close()
	}
}

type insideListener struct{ *inside }

func (l insideListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closing:
		return nil, net.ErrClosed
	}
}

func (l insideListener) Close() error {
	close(l.closing)
	return nil
}

func (insideListener) Addr() net.Addr { return insideConn{} }
