package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// OwnCertificate gives the state directory's self-signed certificate. A new one,
// which clients must be given, is made only if that has expired or lacks a name.
func OwnCertificate(home layout.Home, host string, more ...string) (tls.Certificate, error) {
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host = "localhost"
	}
	return SelfSigned(home.APICertificate(), home.APIKey(), "sbx API", append(more, host)...)
}

// SelfSigned gives the pair in those files, which it replaces unless that is valid for all of hosts.
// It is no authority, so whoever trusts it trusts no other name.
func SelfSigned(certFile, keyFile, subject string, hosts ...string) (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	lacks := func(host string) bool { return pair.Leaf.VerifyHostname(host) != nil }
	if err == nil && time.Now().Before(pair.Leaf.NotAfter) && !slices.ContainsFunc(hosts, lacks) {
		return pair, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: subject}, NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	for _, name := range ownNames(hosts) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(err, keyErr); err != nil {
		return pair, err
	}
	if err := errors.Join(
		durable.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600),
		durable.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644),
	); err != nil {
		return pair, err
	}
	return tls.LoadX509KeyPair(certFile, keyFile)
}

func ownNames(hosts []string) []string {
	hostname, _ := os.Hostname() // the addresses will do
	all := append([]string{hostname, "localhost"}, hosts...)
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok {
			all = append(all, network.IP.String())
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
