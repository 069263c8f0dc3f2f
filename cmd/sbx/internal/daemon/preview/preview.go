// Package preview is the HTTP proxy through which a browser reaches a web server
// in a workspace: on the daemon's loopback, or on the address of the API.
package preview

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const format = 1

// Workspaces is what the proxy needs of the daemon.
type Workspaces struct {
	// Identify gives something that differs between workspaces that have had the same name.
	Identify func(name string) (string, error)
	// RenamedFrom gives the present names of the workspaces that have had a name.
	RenamedFrom func(name string) []string
	// Dial wakes a workspace and connects to its port.
	Dial func(ctx context.Context, name string, port uint16) (net.Conn, error)
}

// A Proxy listens from the first time that an address is asked for.
type Proxy struct {
	ctx        context.Context
	home       layout.Home
	workspaces Workspaces
	log        *log.Logger

	mu      sync.Mutex
	handler *handler
	servers []io.Closer
}

// record keeps addresses good from one daemon to the next.
type record struct {
	Port   int    `json:"port"`
	Secret []byte `json:"secret"`
}

// Open serves again if an earlier daemon gave addresses out. The end of ctx ends all requests.
func Open(ctx context.Context, home layout.Home, workspaces Workspaces, log *log.Logger) *Proxy {
	p := &Proxy{ctx: ctx, home: home, workspaces: workspaces, log: log}
	var r record
	err := durable.ReadRecord(home.Preview(), format, &r)
	if err == nil {
		err = p.serve(r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// Whoever has the port may have been sent tokens, so the next address gets a new secret too.
		log.Print("earlier preview addresses no longer work: ", err)
		_ = durable.Remove(home.Preview())
	}
	return p
}

// Address gives the preview of a port.
func (p *Proxy) Address(name string, port uint16) (api.Preview, error) {
	id, err := p.workspaces.Identify(name)
	if err != nil {
		return api.Preview{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handler == nil {
		if err := p.serve(record{Secret: []byte(rand.Text())}); err != nil {
			return api.Preview{}, fmt.Errorf("start the preview proxy: %w", err)
		}
	}
	token := p.handler.token(target{name: name, port: port, id: id})
	return api.Preview{URL: "http://" + p.handler.plainHost() + "/?" + tokenName + "=" + token, Token: token}, nil
}

// Close frees the port for the next daemon.
func (p *Proxy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, server := range p.servers {
		server.Close()
	}
}

func (p *Proxy) serve(r record) error {
	if len(r.Secret) < 16 {
		return errors.New("its record has no secret")
	}
	listeners, err := listen(r.Port)
	for tries := 0; r.Port == 0 && err != nil && tries < 8; tries++ {
		listeners, err = listen(0)
	}
	if err == nil && r.Port == 0 {
		r.Port = listeners[0].Addr().(*net.TCPAddr).Port
		err = durable.WriteRecord(p.home.Preview(), format, r)
	}
	if err != nil {
		for _, l := range listeners {
			l.Close()
		}
		return err
	}
	p.handler = &handler{r, p.workspaces, p.log}
	server := &http.Server{
		Handler: p.handler, ErrorLog: p.log, ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return p.ctx },
	}
	p.servers = []io.Closer{server}
	for _, l := range listeners {
		p.servers = append(p.servers, l) // the server may not have it yet when it is closed
		go server.Serve(l)               //nolint:errcheck // it returns only when closed
	}
	return nil
}

// listen holds the port on both loopbacks. A browser tries either, and would give its cookie to whoever had the other.
func listen(port int) ([]net.Listener, error) {
	first, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	switch second, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6loopback, Port: first.Addr().(*net.TCPAddr).Port}); {
	case err == nil:
		return []net.Listener{first, second}, nil
	case errors.Is(err, syscall.EADDRINUSE):
		first.Close()
		return nil, err
	}
	return []net.Listener{first}, nil // the host has no IPv6
}
