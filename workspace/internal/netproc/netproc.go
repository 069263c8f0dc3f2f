// Package netproc runs a workspace's [network.Stack] in a confined process of its own.
//
// The stack parses whatever a guest sends. The supervisor cannot be confined
// in its place, since it runs git's credential helpers and starts the daemon.
package netproc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/child"
	"sbx/internal/sys/hostnet"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/pkg/network"
)

const (
	role   = "__network"
	lineFD = 3

	// answerLimit is for calls that wait for no guest.
	answerLimit = time.Minute
	// maxReports is how many of the network's calls are served at once.
	maxReports = 16
	// socketBuffer lets a bulk transfer cross in few turns.
	socketBuffer = 1 << 20
)

// A Process is the supervisor's end. Its methods may be called at the same time.
type Process struct {
	*child.Process
	line    line
	traffic atomic.Uint64
	onSent  func(total int64)

	mu        sync.Mutex
	secrets   []network.Secret
	listeners map[uint16]*listener
}

// Launch starts the process, which gets ready while the caller makes the guest's link.
func Launch(console io.Writer) (*Process, error) {
	ours, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &Process{line: line{ours, maxReport}, listeners: map[uint16]*listener{}}
	p.Process, err = child.Spawn(&exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"sbx", role}, Dir: "/", Env: append(hostnet.Environ(), timeouts.Variable+"="+os.Getenv(timeouts.Variable)),
		Stdout: console, Stderr: console, ExtraFiles: []*os.File{theirs},
	})
	if err != nil {
		ours.Close()
		return nil, fmt.Errorf("start the network's process: %w", err)
	}
	return p, nil
}

// Start is [network.New].
func (p *Process) Start(l link.Link, policy Policy, audit func(api.AuditEvent)) error {
	go p.serve(audit)
	file, ok := l.(syscall.Conn)
	if !ok {
		return errors.New("the guest's link cannot be passed to another process")
	}
	_, stream := l.(*link.Stream)
	return p.sendPolicy(request{Op: opStart, Stream: stream}, policy, file)
}

// SetPolicy is as the stack's. If it fails, the process is ended, so that the old policy does not stay in force.
func (p *Process) SetPolicy(policy Policy) error {
	err := p.sendPolicy(request{Op: opPolicy}, policy, nil)
	if err != nil {
		p.Close()
	}
	return err
}

func (p *Process) sendPolicy(r request, policy Policy, file syscall.Conn) (err error) {
	if r.Policy, err = policy.encode(); err != nil {
		return err
	}
	p.mu.Lock()
	p.secrets = policy.Secrets
	p.mu.Unlock()
	_, err = p.ask(r, file)
	return err
}

// ask sends file after the request, unless it is nil.
func (p *Process) ask(r request, file syscall.Conn) (answer reply, err error) {
	conn, err := p.line.open(r)
	if err == nil {
		defer conn.Close()
		if err = conn.SetDeadline(time.Now().Add(timeouts.Scale(answerLimit))); err == nil && file != nil {
			err = sendFile(conn, file)
		}
	}
	if err == nil {
		answer, err = p.line.await(conn)
	}
	if err != nil {
		err = problem.New(problem.Unavailable, "the network's process: %w", err).Next("try again; `sbx logs` of a workspace that exists has its own error")
	}
	return answer, err
}

// Traffic is as the stack's, or the last that was known.
func (p *Process) Traffic() uint64 {
	if answer, err := p.ask(request{Op: opTraffic}, nil); err == nil {
		p.traffic.Store(answer.Traffic)
	}
	return p.traffic.Load()
}

// DialGuest is as the stack's.
func (p *Process) DialGuest(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := p.line.open(request{Op: opDial, Port: port})
	if err != nil {
		return nil, fmt.Errorf("the network's process: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	_, err = p.line.await(conn)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	_ = conn.SetWriteBuffer(socketBuffer) // The host gives what it allows.
	return conn, nil
}

// Listen is as the stack's, for as long as the process lives.
func (p *Process) Listen(port uint16) (net.Listener, error) {
	l := &listener{port: port, arrivals: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	p.mu.Lock()
	p.listeners[port] = l
	p.mu.Unlock()
	_, err := p.ask(request{Op: opListen, Port: port}, nil)
	return l, err
}

// Close ends the process, and so every connection.
func (p *Process) Close() error {
	p.Kill()
	return p.line.Close()
}

// serve answers a process that a guest may have taken over.
func (p *Process) serve(audit func(api.AuditEvent)) {
	for busy := make(chan struct{}, maxReports); ; {
		busy <- struct{}{}
		conn, err := p.line.accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-busy }()
			var r request
			err := p.line.read(conn, &r)
			if err == nil && r.Op == opAccept && p.deliver(r.Port, conn) {
				return
			}
			defer conn.Close()
			if err == nil {
				_ = write(conn, p.answer(r, audit)) // The caller may have given up.
			}
		}()
	}
}

func (p *Process) answer(r request, audit func(api.AuditEvent)) reply {
	p.mu.Lock()
	granted := p.secrets
	p.mu.Unlock()
	secret := slices.IndexFunc(granted, func(s network.Secret) bool { return s.Name == r.Secret })
	switch e := r.Event; {
	case r.Op == opAudit && e != nil && (e.Kind == api.AuditAllowed || e.Kind == api.AuditDenied || e.Kind == api.AuditSecret):
		audit(api.AuditEvent{Kind: e.Kind, Protocol: e.Protocol, Target: e.Target, Address: e.Address, Secret: e.Secret, Detail: e.Detail})
		return reply{}
	case r.Op == opSent:
		if p.onSent != nil {
			p.onSent(r.Sent)
		}
		return reply{}
	case r.Op == opSecret && secret >= 0:
		value, err := granted[secret].Value()
		if err != nil {
			return failure(err)
		}
		return reply{Value: []byte(value)}
	}
	return reply{Error: "the workspace's policy does not allow that"}
}

func (p *Process) deliver(port uint16, conn *net.UnixConn) bool {
	p.mu.Lock()
	l := p.listeners[port]
	p.mu.Unlock()
	if l == nil {
		return false
	}
	// Those that wait their turn must not hold up the audit. The stack limits their number.
	go func() {
		select {
		case l.arrivals <- conn:
		case <-l.closed.Done():
			conn.Close()
		}
	}()
	return true
}

type listener struct {
	port     uint16
	arrivals chan net.Conn
	closed   context.Context
	close    context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(link.GatewayIP, l.port))
}

func (l *listener) Close() error {
	l.close()
	return nil
}
