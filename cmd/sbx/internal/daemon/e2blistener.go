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
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/netpolicy"
)

const (
	// maxE2BConnections allows for an SDK, which has one for each command that runs.
	maxE2BConnections = 4096
	// loopbackDomain has two labels because few clients accept a certificate for *.localhost.
	loopbackDomain = "sbx.localhost"
	tlsHandshake   = 0x16
)

// An e2bListener has TLS. On loopback it also takes plain HTTP on the same port, because
// an SDK is best served by that, while programs put https:// before a sandbox's host name.
type e2bListener struct {
	net.Listener
	tls      *tls.Config
	loopback bool
	// url is the API's, and domain has the port too unless that is 443.
	url, domain, certificate string
	// byName says that every name below the domain is known to lead here.
	byName bool

	sniffed chan net.Conn
	closed  chan struct{}
}

func newE2BListener(plain *net.TCPListener, dir layout.E2B, settings config.Config) (*e2bListener, error) {
	at := plain.Addr().(*net.TCPAddr)
	l := &e2bListener{Listener: limited{plain, make(chan struct{}, maxE2BConnections)}, loopback: at.IP.IsLoopback()}
	domain, source := settings.Lookup(config.E2BDomain)
	if domain = netpolicy.Fold(domain); domain != "" && (!netpolicy.IsName(domain) || netpolicy.IsNumeric(domain)) {
		return nil, problem.New(problem.Invalid, "%s: %.100q is not a DNS name", source, domain).Next("write it like sandboxes.example.com, and run `sbx daemon stop`")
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
		l.url, domain = "http://"+at.String(), cmp.Or(domain, loopbackDomain)
	case domain != "":
		l.url, l.byName = "https://api."+withPort(domain), true
	default:
		l.url, domain = "https://"+withPort(host), loopbackDomain
	}
	l.domain = withPort(domain)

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

// variables are all given each time, so that none is left from another server.
func (l *e2bListener) variables(key string) map[string]string {
	env := map[string]string{"E2B_API_KEY": key, "E2B_DOMAIN": l.domain, "E2B_API_URL": l.url, "E2B_SANDBOX_URL": l.url, "E2B_VOLUME_API_URL": l.url}
	if l.byName {
		env["E2B_SANDBOX_URL"] = ""
	}
	return env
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
