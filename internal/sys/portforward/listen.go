package portforward

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"sbx/internal/base/problem"
)

const (
	// localhost stands for both loopback addresses, as clients differ in which they try.
	localhost = "localhost"
	maxPort   = 65535
)

func checkBind(bind string) (string, error) {
	if bind == "" || bind == localhost {
		return localhost, nil
	}
	address, err := netip.ParseAddr(strings.Trim(bind, "[]"))
	if err != nil {
		return "", problem.New(problem.Invalid, "--bind %q is not an IP address", bind).Next("give one like 127.0.0.1 or 0.0.0.0")
	}
	return address.String(), nil
}

// address takes a Bind that is no address for localhost, so that a mistake in a stored one opens nothing to the network.
func (r Route) address() netip.AddrPort {
	address, err := netip.ParseAddr(r.Bind)
	if err != nil {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(address, uint16(r.LocalPort))
}

// open listens, unless f does already, and so settles its local port.
func (s *Set) open(f *forward) error {
	if f.listeners != nil {
		return nil
	}
	if f.listeners, f.failure = f.listen(); f.failure != nil {
		next := "name another local port, as in LOCAL:%d, or 0:%[1]d for any that is free; `sbx forward --list` shows those that sbx holds"
		if errors.Is(f.failure, syscall.EADDRNOTAVAIL) {
			next = "give --bind an address of this machine to forward %d"
		}
		return problem.New(problem.Unavailable, "%w", f.failure).Next(next, f.Port)
	}
	f.LocalPort = f.listeners[0].Addr().(*net.TCPAddr).Port
	for _, l := range f.listeners {
		go s.accept(l, f.Port)
	}
	return nil
}

func (r Route) listen() ([]*net.TCPListener, error) {
	first, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(r.address()))
	if err != nil {
		return nil, err
	}
	if r.Bind == localhost {
		second, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6loopback, Port: first.Addr().(*net.TCPAddr).Port})
		if err == nil {
			return []*net.TCPListener{first, second}, nil
		}
		// Nobody chose this port, and a guest must not get the clients of a server that the host has on ::1.
		if r.Auto && errors.Is(err, syscall.EADDRINUSE) {
			first.Close()
			return nil, err
		}
	}
	return []*net.TCPListener{first}, nil
}

func (s *Set) accept(l *net.TCPListener, port int) {
	for {
		local, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		go func() {
			defer local.Close()
			s.serve(local, port)
		}()
	}
}

func (f *forward) close() {
	for _, l := range f.listeners {
		l.Close()
	}
}

// Refuse has the closing of a connection reset it, so that its client does not take that for an empty answer.
func Refuse(local *net.TCPConn) { _ = local.SetLinger(0) }
