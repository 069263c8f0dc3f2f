package intercept

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"syscall"
	"time"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/oneconn"
)

// intercept serves the guest in the name of t, and passes its requests on to a
// server that has proved to be t. Which address the guest dialled is therefore
// of no account.
func (j *Joiner) intercept(ctx context.Context, guest, server net.Conn, t egress.Target, authority *tls.Certificate, redial func(context.Context) (net.Conn, error)) {
	first := make(chan net.Conn, 1)
	first <- server
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			select {
			case conn := <-first:
				return conn, nil
			default:
				return redial(ctx)
			}
		},
		TLSClientConfig:        &tls.Config{RootCAs: j.roots(), ServerName: t.Host},
		ForceAttemptHTTP2:      true,
		TLSHandshakeTimeout:    oneconn.HeaderTimeout,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 1 << 20,
	}
	defer transport.CloseIdleConnections()
	// A server does not wait long for the hello of a client that has nothing to ask yet.
	defer time.AfterFunc(5*time.Second, func() {
		select {
		case conn := <-first:
			conn.Close()
		default:
		}
	}).Stop()

	secure := tls.Server(guest, &tls.Config{
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return issue(authority, t.Host) },
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
	})
	oneconn.Serve(ctx, secure, func(w http.ResponseWriter, r *http.Request) { j.forward(w, r, t, transport) })
}

func issue(authority *tls.Certificate, host string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(0, 0, 7),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.Subject.Organization = []string{"sbx"}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

func (j *Joiner) forward(w http.ResponseWriter, r *http.Request, t egress.Target, transport http.RoundTripper) {
	// A server that fronts for many sites would hand the secret to the one in Host.
	if netpolicy.Fold((&url.URL{Host: r.Host}).Hostname()) != t.Host {
		reason := fmt.Sprintf("asked for %.300q on a connection for a secret's host", r.Host)
		j.audit(api.AuditEvent{Kind: api.AuditDenied, Protocol: t.Network, Target: t.String(), Detail: reason})
		http.Error(w, "sbx: the request "+reason+"\n  next: send a Host header that names the server of the TLS connection", http.StatusMisdirectedRequest)
		return
	}
	if method := strings.ToUpper(r.Method); method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect {
		http.Error(w, "sbx: "+method+" is not passed on to the host of a secret", http.StatusMethodNotAllowed)
		return
	}
	header := r.Header.Clone()
	used, hidden, err := substitute(header, j.secrets.Load().at(t.Host, t.Port))
	if err != nil {
		oneconn.Fail(w, err)
		return
	}
	for _, name := range used {
		j.audit(api.AuditEvent{Kind: api.AuditSecret, Secret: name, Target: t.String()})
	}
	// The answer must be readable to be masked. The transport undoes only the gzip that it asks for itself.
	if strings.Contains(header.Get("Accept-Encoding"), "gzip") && header.Get("Range") == "" {
		header.Del("Accept-Encoding")
	} else {
		header.Set("Accept-Encoding", "identity")
	}
	r = r.WithContext(r.Context())
	r.Header = header

	forwarder := httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			oneconn.Fail(w, withoutQuotations(err, t))
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", t.String(), r.URL.RawQuery
		},
		ModifyResponse: func(response *http.Response) error {
			hidden.header(response.Header)
			return nil
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	w.Header()["Content-Type"] = nil                     // or the server would guess one
	defer hidden.header(w.Header())                      // the trailers
	masked := &maskedWriter{ResponseWriter: w, mask: hidden}
	defer masked.stop()
	forwarder.ServeHTTP(masked, r)
	masked.release()
}

// withoutQuotations keeps a transport's own words from the guest. They quote
// headers and malformed answers, escaped and cut in ways that no mask finds.
func withoutQuotations(err error, t egress.Target) error {
	if denied, ok := errors.AsType[*egress.DeniedError](err); ok {
		return denied
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unverified
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("the connection to %s failed: %w", t, errno)
	}
	return fmt.Errorf("the request could not be sent to %s, or its answer could not be read", t)
}
