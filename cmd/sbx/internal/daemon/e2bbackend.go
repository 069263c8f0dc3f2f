package daemon

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/measure"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// ConnectE2BPath is where a front turns a connection into one to a daemon's E2B server.
const ConnectE2BPath = "/v1/e2b/connect"

// e2bBackend serves the connections that fronts have made. It is their listener.
type e2bBackend struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
	// stopped is closed once the daemon has quit, and the builds have been undone.
	stopped <-chan struct{}
}

func (b *e2bBackend) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *e2bBackend) Close() error {
	b.close()
	return nil
}

func (*e2bBackend) Addr() net.Addr { return &net.UnixAddr{Name: ConnectE2BPath} }

// openBackend fails if the daemon has an address of its own, since two servers must not share the records.
func (h *e2bHost) openBackend() (*e2bBackend, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.serving != nil:
		return nil, problem.New(problem.Conflict, "this daemon serves the E2B API on an address of its own").Next("run `sbx e2b stop` there")
	case h.quitting.Err() != nil:
		return nil, problem.New(problem.Unavailable, "the daemon is stopping").Next("try again")
	case h.backend != nil:
		return h.backend, nil
	}
	b := &e2bBackend{conns: make(chan net.Conn), closed: make(chan struct{})}
	b.close = sync.OnceFunc(func() { close(b.closed) })
	server := &e2b.Backend{Quitting: h.quitting, Options: h.options, Keys: h.openKeys, Tenants: h.tenants, Lend: h.tenants.Provide}
	b.stopped = h.serveWeb(h.quitting, b, server, server.Close)
	h.backend = b
	return b, nil
}

func (h *e2bHost) connect(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, io.LimitReader(r.Body, maxBody)) // or it would be taken for the first call
	if r.Header.Get("Upgrade") != sessionproto.Upgrade {
		fail(w, problem.New(problem.Invalid, "this route needs the header `Upgrade: %s`", sessionproto.Upgrade).Next("`sbx e2b env` gives the address for an SDK"))
		return
	}
	b, err := h.openBackend()
	if err != nil {
		fail(w, err)
		return
	}
	measure.NoteStatus(w, http.StatusSwitchingProtocols)
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		fail(w, err)
		return
	}
	// A failure shows at the first read.
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+sessionproto.Upgrade+"\r\n\r\n")
	select {
	case b.conns <- conn:
	case <-b.closed:
		conn.Close()
	}
}

// dialTenant is the other end of connect.
func (h *e2bHost) dialTenant(ctx context.Context, _, tenant string) (net.Conn, error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		conn, err := h.tenants.Dial(ctx, tenant)
		if err != nil {
			return nil, err
		}
		again, err := upgradeToE2B(ctx, conn)
		if err == nil {
			return conn, nil
		}
		if conn.Close(); !again || ctx.Err() != nil {
			return nil, err
		}
	}
}

// upgradeToE2B says to try again if the daemon is making way for another.
func upgradeToE2B(ctx context.Context, conn net.Conn) (again bool, _ error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := "POST " + ConnectE2BPath + " HTTP/1.1\r\nHost: sbx\r\nConnection: Upgrade\r\nUpgrade: " + sessionproto.Upgrade + "\r\nContent-Length: 0\r\n\r\n"
	if _, err := io.WriteString(conn, request); err != nil {
		return true, err
	}
	// Nothing follows the reply until it is asked for, so the buffer takes no more.
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return true, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		return reply.Header.Get(sessionproto.RetryHeader) != "", problem.New(problem.Unavailable, "the tenant's daemon answered %s", reply.Status)
	}
	return false, nil
}
