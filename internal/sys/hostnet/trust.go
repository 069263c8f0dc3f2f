package hostnet

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// PrivateAuthorities gives, as PEM, the certificates that the host trusts
// beyond its distribution's public roots. Where it has no list of those roots,
// a bundle that a variable names is given whole. Nothing else in a file, such
// as a private key, is ever part of the result.
func (h Host) PrivateAuthorities() []byte {
	seen := map[string]bool{}
	for _, path := range []string{
		"/usr/share/ca-certificates/mozilla",                            // Debian, Alpine
		"/usr/share/ca-certificates/trust-source/mozilla.trust.p11-kit", // Arch
		"/usr/share/pki/ca-trust-source/ca-bundle.trust.p11-kit",        // Fedora
	} {
		for _, der := range certificates(h.path(path)) {
			seen[string(der)] = true
		}
	}

	sources := []string{
		h.path("/usr/local/share/ca-certificates"),
		h.path("/etc/ca-certificates/trust-source/anchors"),
		h.path("/etc/pki/ca-trust/source/anchors"),
		h.path("/etc/pki/trust/anchors"),
	}
	if len(seen) > 0 {
		// Some installers append to the system's bundle directly.
		sources = append(sources, h.path("/etc/ssl/certs/ca-certificates.crt"), h.path("/etc/pki/tls/certs/ca-bundle.crt"))
	}
	for _, name := range bundleVariables {
		if path := h.getenv(name); path != "" && !slices.Contains(sources, path) {
			sources = append(sources, path)
		}
	}

	var out []byte
	for _, path := range sources {
		for _, der := range certificates(path) {
			if !seen[string(der)] && isCertificate(der) {
				out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
			}
			seen[string(der)] = true
		}
	}
	return out
}

// Roots is the system's pool together with the private authorities.
func (h Host) Roots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(h.PrivateAuthorities())
	return pool
}

// certificates reads a PEM or DER file, or a tree of them.
func certificates(path string) (ders [][]byte) {
	read := func(file string) {
		data := readSetting(file)
		if isCertificate(data) {
			ders = append(ders, data)
			return
		}
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				ders = append(ders, block.Bytes)
			}
		}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		read(path)
		return ders
	}
	// The slash makes the walk follow a path that is itself a link.
	_ = filepath.WalkDir(path+"/", func(file string, _ fs.DirEntry, _ error) error {
		read(file)
		return nil
	})
	return ders
}

// isCertificate checks the outer shape, which no form of key has. A full parse
// would refuse old authorities that OpenSSL accepts, for a negative serial number say.
func isCertificate(der []byte) bool {
	var cert struct {
		Body, Algorithm asn1.RawValue
		Signature       asn1.BitString
	}
	rest, err := asn1.Unmarshal(der, &cert)
	return err == nil && len(rest) == 0 && cert.Body.Tag == asn1.TagSequence && cert.Algorithm.Tag == asn1.TagSequence
}
