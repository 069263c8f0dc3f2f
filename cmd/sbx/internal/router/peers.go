package router

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/timeouts"
)

const (
	// dialLimit is how long a node's kernel has to answer, and handshakeLimit its process, which may be busy.
	dialLimit, handshakeLimit = 3 * time.Second, 15 * time.Second
	// A node is probed when it has kept a call waiting for this long since it last showed life.
	probeAfter = 2 * time.Second
)

// peers is the connections to nodes. They are kept between calls, since a handshake costs more than the rest of a hop.
//
// TCP takes minutes to notice a node that has been cut off. So one that keeps a call waiting is dialed
// afresh, and if that fails, all its connections are closed. This needs no API server.
type peers struct {
	transport *http.Transport
	tls       func() *tls.Config

	mu sync.Mutex
	at map[string]*peer // by address
}

type peer struct {
	conns   map[*peerConn]struct{}
	waiting int
	// alive is when it last showed life, or was first kept waiting for.
	alive   time.Time
	probing bool
	// failure is that of the last dial.
	failure error
}

func newPeers(config func() *tls.Config) *peers {
	p := &peers{tls: config, at: map[string]*peer{}}
	p.transport = &http.Transport{
		DialContext:         func(ctx context.Context, _, address string) (net.Conn, error) { return p.dial(ctx, address) },
		MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
		// An upload can be read only once, so it waits until a node has said that it is the right one.
		ExpectContinueTimeout: 24 * time.Hour,
	}
	return p
}

func (p *peers) change(address string, edit func(*peer)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.at[address] == nil {
		p.at[address] = &peer{conns: map[*peerConn]struct{}{}}
	}
	edit(p.at[address])
}

func (p *peers) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := p.connect(ctx, address)
	var dead []*peerConn
	p.change(address, func(at *peer) {
		if ctx.Err() == nil {
			at.failure, at.alive = err, time.Now()
		}
		switch {
		case err == nil:
			conn.forget = func() { p.change(address, func(at *peer) { delete(at.conns, conn) }) }
			at.conns[conn] = struct{}{}
		case ctx.Err() == nil && cutOff(err):
			for c := range at.conns {
				dead = append(dead, c)
			}
		}
	})
	for _, c := range dead {
		c.NetConn().Close()
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// cutOff tells silence from a refusal. A node that refuses new connections may be finishing the calls that it has.
func cutOff(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}

func (p *peers) connect(ctx context.Context, address string) (*peerConn, error) {
	raw, err := (&net.Dialer{Timeout: timeouts.Scale(dialLimit)}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeouts.Scale(handshakeLimit))
	defer cancel()
	conn := tls.Client(raw, p.tls())
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	return &peerConn{Conn: conn}, nil
}

// expect notes a call that waits for a node, until done.
func (p *peers) expect(address string) (done func()) {
	p.change(address, func(at *peer) {
		if at.waiting++; at.waiting == 1 {
			at.alive = time.Now()
		}
	})
	return func() { p.change(address, func(at *peer) { at.waiting-- }) }
}

func (p *peers) failure(address string) (err error) {
	p.change(address, func(at *peer) { err = at.failure })
	return err
}

func (p *peers) markSilent(nodes []cluster.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range nodes {
		if at := p.at[nodes[i].Address]; at != nil && at.failure != nil {
			nodes[i].Live = false
		}
	}
}

// watch probes the nodes that are in doubt, until ctx ends.
func (p *peers) watch(ctx context.Context, nodes func() []cluster.Node) {
	defer p.transport.CloseIdleConnections()
	for tick := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		live := map[string]bool{}
		for _, n := range nodes() {
			live[n.Address] = live[n.Address] || n.Live
		}
		p.mu.Lock()
		for address, at := range p.at {
			isLive, listed := live[address]
			quiet := time.Since(at.alive) > probeAfter
			switch {
			case at.probing:
			case !listed && len(at.conns) == 0 && at.waiting == 0:
				delete(p.at, address)
			case at.failure != nil && (isLive || quiet), quiet && len(at.conns) > 0 && (at.waiting > 0 || !isLive):
				at.probing = true
				go p.probe(ctx, address)
			}
		}
		p.mu.Unlock()
	}
}

func (p *peers) probe(ctx context.Context, address string) {
	if conn, err := p.dial(ctx, address); err == nil {
		conn.Close()
	}
	p.change(address, func(at *peer) { at.probing = false })
}
