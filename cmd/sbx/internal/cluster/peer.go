package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"

	"sbx/internal/base/problem"
)

// NodeHost is the name in every node's certificate, since their addresses are not known when that is made.
const NodeHost = "sbx-node"

// PeerTLS gives what a router dials nodes with, or a node listens with. The directory has
// tls.crt, tls.key and ca.crt. A router's certificate is for clients alone and a node's
// for servers alone, so that no node can give another orders.
func PeerTLS(dir string) (*tls.Config, error) {
	pair, unpaired := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	text, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	authority := x509.NewCertPool()
	if err == nil && !authority.AppendCertsFromPEM(text) {
		err = errors.New("ca.crt holds no certificate")
	}
	if err := errors.Join(unpaired, err); err != nil {
		return nil, problem.New(problem.Invalid, "the certificates in %s cannot be used: %w", dir, err).Next("name a directory with tls.crt, tls.key and ca.crt")
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS13,
		RootCAs: authority, ServerName: NodeHost,
		ClientCAs: authority, ClientAuth: tls.RequireAndVerifyClientCert,
		// Sessions take the connection over, which HTTP/2 does not allow.
		NextProtos: []string{"http/1.1"},
	}, nil
}
