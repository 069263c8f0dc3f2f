package outside

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
)

// Certificate makes one that is its own authority, and gives the variable with
// which the host comes to trust it.
func Certificate(t testing.TB, names ...string) (cert *tls.Certificate, trust string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	// The host may need what the variable names now, for its package mirror.
	const variable = "NODE_EXTRA_CA_CERTS"
	others, _ := os.ReadFile(os.Getenv(variable))
	path := filepath.Join(t.TempDir(), "ca.pem")
	rig.Must(t, os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), others...), 0o644))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, variable + "=" + path
}

// Serve serves HTTP until the test ends: with a certificate, over TLS and as HTTP/2 too.
func Serve(t testing.TB, l net.Listener, cert *tls.Certificate, handle http.HandlerFunc) {
	server := &http.Server{Handler: handle, ErrorLog: log.New(io.Discard, "", 0)}
	t.Cleanup(func() { server.Close() })
	if cert != nil {
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{*cert}, NextProtos: []string{"h2", "http/1.1"}})
	}
	go server.Serve(l) //nolint:errcheck // it ends with the test
}

// Loopback opens a port of the host's loopback.
func Loopback(t testing.TB) (l net.Listener, port string) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { l.Close() })
	_, port, _ = net.SplitHostPort(l.Addr().String())
	return l, port
}
