package network

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"

	"sbx/internal/sys/hostnet"
)

func setupFor(t *testing.T, settings map[string]string) Setup {
	host := fakeHost(t, settings)
	for name, value := range host.Env {
		if strings.HasPrefix(value, "/") {
			host.Env[name] = host.Root + value
		}
	}
	setup, err := new(Policy).guestSetup(host, host.PrivateAuthorities())
	check(t, err)
	return setup
}

func TestSetupOnAPlainHost(t *testing.T) {
	setup := setupFor(t, map[string]string{"/etc/resolv.conf": "nameserver 127.0.0.53\nsearch old.test\nsearch a.test . b.test # note\noptions rotate ndots:5\n"})
	if got, want := string(setup.Files[guestResolvConf]), "nameserver 198.19.255.1\nsearch a.test b.test\noptions edns0 ndots:5\n"; got != want {
		t.Errorf("resolv.conf is %q, want %q", got, want)
	}
	if apt, found := setup.Files[guestAptProxy]; !found || len(apt) > 0 || len(setup.Env) > 0 || len(setup.CACerts) > 0 {
		t.Errorf("got more than is needed: %q", setup)
	}
}

func TestSetupBehindAProxy(t *testing.T) {
	setup := setupFor(t, map[string]string{"ALL_PROXY": "http://me:s3cr3t@proxy.test:8080", "no_proxy": "a.test, .b.test"})
	for _, want := range []string{"http_proxy=http://" + gatewayProxy, "HTTPS_PROXY=http://" + gatewayProxy, "NO_PROXY=localhost,127.0.0.1,::1,198.19.255.2,198.19.255.1,a.test,.b.test"} {
		if !slices.Contains(setup.Env, want) {
			t.Errorf("%s is not in %q", want, setup.Env)
		}
	}
	aptOnly := setupFor(t, map[string]string{"/etc/apt/apt.conf": `Acquire::http::Proxy "http://me:s3cr3t@proxy.test";`})
	if len(aptOnly.Env) > 0 {
		t.Errorf("apt's proxy is offered to all: %q", aptOnly.Env)
	}
	for _, s := range []Setup{setup, aptOnly} {
		if all := fmt.Sprintf("%s", s); strings.Contains(all, "s3cr3t") || strings.Contains(all, "proxy.test") || !strings.Contains(string(s.Files[guestAptProxy]), gatewayApt) {
			t.Errorf("got %s", all)
		}
	}
}

func TestSetupHoldsPrivateCertificatesOnly(t *testing.T) {
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	der := func(serial int64) []byte {
		template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		check(t, err)
		return der
	}
	cert := func(serial int64) string { return encode("CERTIFICATE", der(serial)) }
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	public := map[string]string{
		"/usr/share/ca-certificates/mozilla/root.crt": cert(1),
		"/etc/ssl/certs/ca-certificates.crt":          cert(1),
		"SSL_CERT_FILE":                               "/etc/ssl/certs/ca-certificates.crt",
		"CURL_CA_BUNDLE":                              "/missing",
	}
	if setup := setupFor(t, public); len(setup.CACerts) > 0 || len(setup.Env) > 0 {
		t.Errorf("public roots were taken for private: %s", setup)
	}

	public["/usr/local/share/ca-certificates/corp/a.crt"] = cert(2)
	public["/etc/pki/ca-trust/source/anchors/b.der"] = string(der(3))
	public["/etc/ssl/certs/ca-certificates.crt"] += cert(2) + cert(4)
	public["NODE_EXTRA_CA_CERTS"] = "/home/me/both.pem"
	public["/home/me/both.pem"] = "\ufeff" + strings.ReplaceAll(cert(5)+encode("PRIVATE KEY", secret)+encode("CERTIFICATE", secret), "\n", "\r\n")
	setup := setupFor(t, public)
	if want := cert(2) + cert(3) + cert(4) + cert(5); string(setup.CACerts) != want {
		t.Errorf("got\n%swant\n%s", setup.CACerts, want)
	}
	if !slices.Contains(setup.Env, "NODE_EXTRA_CA_CERTS="+guestCABundle) {
		t.Errorf("Env is %q", setup.Env)
	}
}

func BenchmarkGuestSetup(b *testing.B) {
	for b.Loop() {
		setup, err := new(Policy).GuestSetup(hostnet.Host{}.PrivateAuthorities())
		check(b, err)
		b.ReportMetric(float64(len(setup.CACerts)), "CA-bytes")
	}
}
