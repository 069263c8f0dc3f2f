package daemon

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"strconv"
	"time"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
)

const (
	// maxE2BConnections allows for an SDK, which has one for each command that runs.
	maxE2BConnections = 4096
	tlsHandshake      = 0x16
)

// An e2bListener has TLS. On loopback it also takes plain HTTP on the same port, because
// an SDK is best served by that, while programs put https:// before a sandbox's host name.
type e2bListener struct {
	net.Listener
	tls      *tls.Config
	loopback bool
	e2b.Address
	certificate string

	sniffed chan net.Conn
	closed  chan struct{}
}

func newE2BListener(plain *net.TCPListener, dir layout.E2B, settings config.Config) (*e2bListener, error) {
	at := plain.Addr().(*net.TCPAddr)
	l := &e2bListener{Listener: limited{plain, make(chan struct{}, maxE2BConnections)}, loopback: at.IP.IsLoopback()}
	domain, err := preview.ParseDomain(settings.Lookup(config.E2BDomain))
	if err != nil {
		return nil, problem.From(err).Next("write it like sandboxes.example.com, and run `sbx daemon stop`")
	}
	host := at.IP.String()
	if at.IP.IsUnspecified() {
		name, _ := os.Hostname() // the loopback's will do
		host = cmp.Or(name, "localhost")
	}
	withPort := func(name string) string {
		if at.Port == 443 && net.ParseIP(name) == nil {
			return name
		}
		return net.JoinHostPort(name, strconv.Itoa(at.Port))
	}
	switch {
	case l.loopback:
		l.URL, domain = "http://"+at.String(), cmp.Or(domain, e2b.LoopbackDomain)
	case domain != "":
		l.URL, l.ByName = "https://api."+withPort(domain), true
	default:
		l.URL, domain = "https://"+withPort(host), e2b.LoopbackDomain
	}
	l.Domain = withPort(domain)

	l.certificate, _ = settings.Lookup(config.E2BCert)
	keyFile, _ := settings.Lookup(config.E2BKey)
	pair, err := tls.LoadX509KeyPair(l.certificate, keyFile)
	if l.certificate == "" && keyFile == "" {
		l.certificate = dir.Certificate()
		pair, err = auth.SelfSigned(dir.Certificate(), dir.Key(), "sbx E2B API", host, "*."+domain)
	}
	if err != nil {
		return nil, problem.New(problem.Invalid, "load the certificate of the E2B API: %w", err).Next("%s and %s name the PEM files", config.E2BCert, config.E2BKey)
	}
	l.tls = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	l.sniffed, l.closed = make(chan net.Conn), make(chan struct{})
	go l.run()
	return l, nil
}

func (l *e2bListener) run() {
	defer close(l.closed)
	for {
		conn, err := l.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // descriptors have run out
		default:
			go l.offer(conn)
		}
	}
}

func (l *e2bListener) offer(conn net.Conn) {
	secure := true
	if l.loopback {
		in := bufio.NewReaderSize(conn, 16)
		_ = conn.SetReadDeadline(time.Now().Add(timeouts.Scale(30 * time.Second)))
		first, err := in.Peek(1)
		if err != nil {
			conn.Close()
			return
		}
		_ = conn.SetReadDeadline(time.Time{})
		conn, secure = peeked{conn.(limitedConn), in}, first[0] == tlsHandshake
	}
	if secure {
		conn = tls.Server(conn, l.tls)
	}
	select {
	case l.sniffed <- conn:
	case <-l.closed:
		conn.Close()
	}
}

func (l *e2bListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.sniffed:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// A halfCloser hides the shortcuts of a TCP connection, which would pass over what has been peeked at.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type peeked struct {
	halfCloser
	in *bufio.Reader
}

func (c peeked) Read(p []byte) (int, error) { return c.in.Read(p) }
