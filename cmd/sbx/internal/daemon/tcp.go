package daemon

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/daemon/auth"
)

// maxConnections bounds those over TCP. Further ones are closed at once.
const maxConnections = 1024

// listenAddress reads a setting. It is empty for off.
func listenAddress(settings config.Config, key string) (address, source string) {
	address, source = settings.Lookup(key)
	switch {
	case address == "off" || address == "false":
		return "", source
	case address != "" && !strings.Contains(address, ":"):
		// Other machines are let in only by naming an address for them.
		return "127.0.0.1:" + address, source
	}
	return address, source
}

// listenTCP gives nil unless the settings ask for it. Only loopback does without TLS.
func (d *daemon) listenTCP(settings config.Config) (net.Listener, error) {
	address, source := listenAddress(settings, config.APIListen)
	if address == "" {
		return nil, nil
	}
	plain, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s, which takes an address like 0.0.0.0:7443: %w", source, err)
	}
	listener := limited{plain.(*net.TCPListener), make(chan struct{}, maxConnections)}
	certFile, _ := settings.Lookup(config.APICert)
	keyFile, _ := settings.Lookup(config.APIKey)
	var pair tls.Certificate
	switch {
	case certFile != "" || keyFile != "":
		pair, err = tls.LoadX509KeyPair(certFile, keyFile)
	case plain.Addr().(*net.TCPAddr).IP.IsLoopback():
		d.info.API = "http://" + plain.Addr().String()
		return listener, nil
	default:
		host, _, _ := net.SplitHostPort(address)
		var previews []string
		if domain := d.gateway.public.Domain; domain != "" {
			previews = []string{"*." + domain}
		}
		pair, err = auth.OwnCertificate(d.home, host, previews...)
		certFile = d.home.APICertificate()
	}
	if err != nil {
		plain.Close()
		return nil, fmt.Errorf("load the certificate (%s and %s name the files): %w", config.APICert, config.APIKey, err)
	}
	d.info.API, d.info.APICertificate = "https://"+plain.Addr().String(), certFile
	// Sessions take the connection over, which HTTP/2 does not allow.
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1"}}), nil
}

// limited is like netutil.LimitListener, whose connections cannot be half closed as sessions need.
type limited struct {
	*net.TCPListener
	slots chan struct{}
}

func (l limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		select {
		case l.slots <- struct{}{}:
			return limitedConn{conn, sync.OnceFunc(func() { <-l.slots })}, nil
		default:
			conn.Close()
		}
	}
}

type limitedConn struct {
	*net.TCPConn
	release func()
}

func (c limitedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}
